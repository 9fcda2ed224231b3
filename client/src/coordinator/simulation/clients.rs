//! The commands that steer a run, and whether the answers that they get are true.

use std::collections::BTreeMap;
use std::ops::Range;

use hqt_core::api::request::{Addition, Call, Event, Reply, Request, RequestId, Response};
use hqt_core::ids::{IdRange, TaskId};
use hqt_core::ledger::Phase;
use hqt_core::protocol::messages::{ToCoordinator, VERSION};

use super::owner::Owner;
use super::referee::Referee;
use super::script::GroupScript;
use super::site::Site;
use crate::coordinator::input::{Input, PeerId};

/// Above any node's.
const FIRST_PEER: u32 = 1_000_000;

#[derive(Debug)]
enum Awaited {
    /// The ids of the script's group with this number.
    Ids(usize),
    End(Range<TaskId>),
    Cancellation(Range<TaskId>),
    Done,
}

#[derive(Default)]
pub struct Clients {
    calls: u32,
    waiting: BTreeMap<PeerId, Awaited>,
    /// All that has been answered, in order.
    pub responses: Vec<Response>,
}

impl Clients {
    pub fn add(&mut self, group: GroupScript, owner: &mut Owner, site: &mut Site) {
        let (submission, lines, number) = site.script.write(vec![group]);
        let addition = Addition {
            submission,
            lines,
            wants_end: true,
            is_tied: false,
            must_fit: false,
        };
        self.call(Request::Add(addition), Awaited::Ids(number), owner);
    }

    pub fn cancel(&mut self, tasks: Range<TaskId>, owner: &mut Owner) {
        self.call(
            Request::Cancel(vec![tasks.clone()]),
            Awaited::Cancellation(tasks),
            owner,
        );
    }

    pub fn steer(&mut self, request: Request, owner: &mut Owner) {
        self.call(request, Awaited::Done, owner);
    }

    fn call(&mut self, request: Request, awaited: Awaited, owner: &mut Owner) {
        let peer = PeerId(FIRST_PEER + self.calls);
        self.calls += 1;
        let call = Call {
            id: RequestId(peer.0.into()),
            request,
        };
        let message = ToCoordinator::Request {
            version: VERSION.to_owned(),
            body: postcard::to_stdvec(&call).unwrap().into(),
        };
        owner.push(Input::Message(peer, message));
        self.waiting.insert(peer, awaited);
    }

    pub fn receive(
        &mut self,
        peer: PeerId,
        response: Response,
        owner: &Owner,
        referee: &mut Referee,
        site: &Site,
    ) {
        let awaited = self
            .waiting
            .remove(&peer)
            .expect("an answer that nobody waits for");
        match (awaited, &response) {
            (_, Response::Answer(_, Err(_)))
            | (Awaited::Done, Response::Answer(_, Ok(Reply::Done))) => {}
            (Awaited::Ids(group), Response::Answer(_, Ok(Reply::Added(ids)))) => {
                assert_eq!(
                    site.script.ids_of(group).as_ref(),
                    Some(ids),
                    "rule 5: the ids of added tasks"
                );
                self.waiting.insert(peer, Awaited::End(ids.clone()));
            }
            (Awaited::End(ids), Response::Event(_, Event::TasksEnded { exit_status })) => {
                let ledger = site.disk.ledger();
                let have_succeeded = ids
                    .iter()
                    .all(|it| ledger.status(it).phase == Phase::Succeeded);
                if owner.is_journalled {
                    assert_eq!(
                        *exit_status == 0,
                        have_succeeded,
                        "rule 5: the status of add --wait"
                    );
                }
            }
            (Awaited::End(_), Response::Event(_, Event::RunStopped)) => {}
            (
                Awaited::Cancellation(tasks),
                Response::Answer(_, Ok(Reply::Cancelled { is_recorded, .. })),
            ) => {
                if *is_recorded {
                    referee.cancel_recorded(tasks, owner.epoch, owner.scheduler().ledger());
                }
            }
            (awaited, response) => panic!("{response:?} is no answer to {awaited:?}"),
        }
        self.responses.push(response);
    }

    /// The coordinator has ended in good order, so it has left nobody waiting.
    pub fn check_all_answered(&self) {
        assert!(
            self.waiting.is_empty(),
            "left without an answer: {:?}",
            self.waiting
        );
    }

    pub fn hang_up(&mut self) {
        self.waiting.clear();
    }
}
