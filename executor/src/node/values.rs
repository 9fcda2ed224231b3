//! What this node knows of the steps that run once for the whole run.

use std::collections::HashMap;

use bstr::BString;
use hqt_core::protocol::messages::ToCoordinator;
use hqt_core::task::ValueKey;
use parking_lot::{Condvar, Mutex};

use crate::clock;

#[derive(Default)]
pub struct Values {
    known: Mutex<HashMap<ValueKey, Value>>,
    has_answer: Condvar,
}

enum Value {
    Asked,
    /// The coordinator has chosen this node, and no slot has begun yet.
    Granted,
    BeingWorkedOut,
    Stored(BString),
}

pub enum Answer {
    /// Bash that sets what the step has set.
    Stored(BString),
    /// The caller is to run the step, and then to call [`Values::worked_out`].
    WorkOut,
}

impl Values {
    /// Waits for the coordinator's answer. `None` if the caller is called off first.
    pub fn ask(
        &self,
        key: ValueKey,
        send: &dyn Fn(ToCoordinator),
        is_called_off: &dyn Fn() -> bool,
    ) -> Option<Answer> {
        let mut known = self.known.lock();
        loop {
            match known.get(&key) {
                Some(Value::Stored(script)) => return Some(Answer::Stored(script.clone())),
                Some(Value::Granted) => {
                    known.insert(key, Value::BeingWorkedOut);
                    return Some(Answer::WorkOut);
                }
                Some(Value::Asked) if is_called_off() => {
                    known.remove(&key);
                    return None;
                }
                Some(Value::BeingWorkedOut) if is_called_off() => return None,
                Some(Value::Asked | Value::BeingWorkedOut) => {
                    self.has_answer.wait_for(&mut known, clock::TICK);
                }
                None => {
                    known.insert(key, Value::Asked);
                    send(ToCoordinator::NeedsValue(key));
                }
            }
        }
    }

    /// A script counts only once it has come back from the coordinator, which stores it first.
    pub fn worked_out(&self, key: ValueKey, script: Option<BString>, send: &dyn Fn(ToCoordinator)) {
        let mut known = self.known.lock();
        match script {
            Some(_) => known.insert(key, Value::Asked),
            None => known.remove(&key),
        };
        send(ToCoordinator::WorkedOut(key, script));
    }

    pub fn receive_stored(&self, key: ValueKey, script: BString) {
        self.known.lock().insert(key, Value::Stored(script));
        self.has_answer.notify_all();
    }

    /// If no slot waits for the value any more, another node gets the work.
    pub fn receive_grant(&self, key: ValueKey, send: &dyn Fn(ToCoordinator)) {
        match self.known.lock().get_mut(&key) {
            Some(value @ Value::Asked) => *value = Value::Granted,
            Some(_) => {}
            None => send(ToCoordinator::WorkedOut(key, None)),
        }
        self.has_answer.notify_all();
    }
}
