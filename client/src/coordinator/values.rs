//! The steps that run once for the whole run, such as `stamp=$(date +%s)`: which node runs each, and
//! what it has set.
//!
//! No node is given a value until the journal has it, so a continuation cannot come to another.

use std::collections::BTreeMap;

use bstr::BString;
use hqt_core::ids::NodeId;
use hqt_core::protocol::messages::ToExecutor;
use hqt_core::rundir::journal::Entry;
use hqt_core::task::ValueKey;

use super::records::{Records, Serial};
use super::turn::Turn;

pub struct Values {
    stored: BTreeMap<ValueKey, BString>,
    wanted: BTreeMap<ValueKey, Wanted>,
}

struct Wanted {
    /// In the order in which they have asked. The first is the one to work the value out.
    nodes: Vec<NodeId>,
    /// The value, with the write that will store it.
    found: Option<(BString, Serial)>,
}

impl Values {
    pub fn new(stored: BTreeMap<ValueKey, BString>) -> Self {
        let wanted = BTreeMap::new();
        Self { stored, wanted }
    }

    pub fn ask(&mut self, node: NodeId, key: ValueKey, turn: &mut Turn) {
        if let Some(script) = self.stored.get(&key) {
            return turn.send(node, ToExecutor::Value(key, script.clone()));
        }
        let wanted = self.wanted.entry(key).or_insert(Wanted {
            nodes: Vec::new(),
            found: None,
        });
        if wanted.nodes.is_empty() && wanted.found.is_none() {
            turn.send(node, ToExecutor::WorkOut(key));
        }
        if !wanted.nodes.contains(&node) {
            wanted.nodes.push(node);
        }
    }

    /// Without a `script` the node has failed, and the next one tries.
    pub fn worked_out(
        &mut self,
        node: NodeId,
        key: ValueKey,
        script: Option<BString>,
        records: &mut Records,
        turn: &mut Turn,
    ) {
        let Some(wanted) = self.wanted.get_mut(&key) else {
            return;
        };
        match script {
            Some(script) if wanted.is_left_to(node) => {
                turn.record(Entry::Value(key, script.clone()));
                wanted.found = Some((script, records.hurry()));
            }
            Some(_) => {}
            None => wanted.withdraw(node, key, turn),
        }
    }

    pub fn forget_node(&mut self, node: NodeId, turn: &mut Turn) {
        for (&key, wanted) in &mut self.wanted {
            wanted.withdraw(node, key, turn);
        }
    }

    /// The journal has all that was recorded up to the write `journalled`.
    pub fn hand_out(&mut self, journalled: Serial, turn: &mut Turn) {
        self.wanted.retain(|&key, wanted| {
            let Some((script, _)) = wanted.found.take_if(|(_, write)| *write <= journalled) else {
                return true;
            };
            for &node in &wanted.nodes {
                turn.send(node, ToExecutor::Value(key, script.clone()));
            }
            self.stored.insert(key, script);
            false
        });
    }
}

impl Wanted {
    fn is_left_to(&self, node: NodeId) -> bool {
        self.found.is_none() && self.nodes.first() == Some(&node)
    }

    fn withdraw(&mut self, node: NodeId, key: ValueKey, turn: &mut Turn) {
        let was_working = self.is_left_to(node);
        self.nodes.retain(|&other| other != node);
        if was_working && let Some(&next) = self.nodes.first() {
            turn.send(next, ToExecutor::WorkOut(key));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::coordinator::action::Action;

    const KEY: ValueKey = ValueKey(7);

    fn sent(act: impl FnOnce(&mut Turn)) -> Vec<(u32, ToExecutor)> {
        let mut turn = Turn::new(Duration::ZERO, 0);
        act(&mut turn);
        turn.take_entries();
        let message = |action| match action {
            Action::Send(node, message) => (node.0, message),
            other => panic!("{other:?}"),
        };
        turn.into_decisions()
            .actions
            .into_iter()
            .map(message)
            .collect()
    }

    #[test]
    fn one_node_at_a_time_works_a_value_out_and_none_has_it_before_the_journal() {
        let mut values = Values::new(BTreeMap::new());
        let mut records = Records::default();
        let all_ask = sent(|turn| {
            for node in 1..=4 {
                values.ask(NodeId(node), KEY, turn);
            }
        });
        assert_eq!(all_ask, [(1, ToExecutor::WorkOut(KEY))]);
        let first_is_lost = sent(|turn| values.forget_node(NodeId(1), turn));
        assert_eq!(first_is_lost, [(2, ToExecutor::WorkOut(KEY))]);
        let second_fails = sent(|turn| values.worked_out(NodeId(2), KEY, None, &mut records, turn));
        assert_eq!(second_fails, [(3, ToExecutor::WorkOut(KEY))]);

        let unwritten = sent(|turn| {
            values.worked_out(NodeId(3), KEY, Some("a=1".into()), &mut records, turn);
            values.hand_out(records.journalled(), turn);
        });
        assert_eq!(unwritten, []);
        let value = ToExecutor::Value(KEY, "a=1".into());
        let written = sent(|turn| values.hand_out(records.hurry(), turn));
        assert_eq!(written, [(3, value.clone()), (4, value.clone())]);
        assert_eq!(sent(|turn| values.ask(NodeId(5), KEY, turn)), [(5, value)]);
    }
}
