//! Passes requests on to the coordinator in one thread, and its answers back in another.
//!
//! Only so many requests, and one page of events, are under way at a time. So a program that stops reading
//! holds up nothing but itself.

use std::collections::BTreeMap;
use std::io::{self, BufRead, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use hqt_core::api::client::message_for;
use hqt_core::api::events::{Cursor, EventPage};
use hqt_core::api::request::{Reply, Request, RequestId, Response};
use hqt_core::pace::pause_after;
use hqt_core::protocol::connection::{Connection, MessageReceiver, MessageSender};
use hqt_core::rundir::layout::RunDir;
use parking_lot::{Condvar, Mutex};
use serde_json::{Value, json};

use super::answers::{self, Kind, Refusal, answer};
use super::calls;
pub use super::events::EventError;
use super::events::Follower;
use super::requests::{self, Asked, Question};
use crate::taskfile::builder::MAX_ADDITION;
use crate::taskfile::spec::Defaults;

const MAX_UNDER_WAY: usize = 512;
const READING_PAUSE: Duration = Duration::from_millis(20);
const UNANSWERED: &str =
    "the run has ended without an answer. Repeat the request when it is continued";

/// What an answer of the coordinator's is for.
enum Purpose {
    /// The program's request with this id.
    Request(Value),
    StartToFollow(Value, Cursor),
    Events,
    EndOfInput,
}

struct Link {
    sender: Mutex<MessageSender>,
    under_way: Mutex<UnderWay>,
    has_room: Condvar,
    /// Counts up when a line has been read and when it has been dealt with, so it is odd in between.
    steps: AtomicU64,
}

#[derive(Default)]
struct UnderWay {
    purposes: BTreeMap<u64, Purpose>,
    last_id: u64,
    has_run_ended: bool,
}

impl Link {
    /// The receiving thread notices if the connection has ended.
    fn send(&self, request: Request, purpose: Purpose) {
        let mut under_way = self.under_way.lock();
        while under_way.purposes.len() >= MAX_UNDER_WAY
            && !under_way.has_run_ended
            && !matches!(purpose, Purpose::Events)
        {
            self.has_room.wait(&mut under_way);
        }
        under_way.last_id += 1;
        let id = under_way.last_id;
        under_way.purposes.insert(id, purpose);
        drop(under_way);
        if let Err(error) =
            message_for(RequestId(id), request).and_then(|it| self.sender.lock().send(&it))
        {
            tracing::debug!(%error, "cannot pass a request on");
        }
    }

    /// Lets the other thread read what has been written to it, and returns all that has had no answer.
    fn end(&self) -> BTreeMap<u64, Purpose> {
        self.under_way.lock().has_run_ended = true;
        self.has_room.notify_one();
        loop {
            let before = self.steps.load(Ordering::SeqCst);
            std::thread::sleep(READING_PAUSE);
            let mut under_way = self.under_way.lock();
            if (before.is_multiple_of(2) && self.steps.load(Ordering::SeqCst) == before)
                || under_way.purposes.len() > 2 * MAX_UNDER_WAY
            {
                return std::mem::take(&mut under_way.purposes);
            }
        }
    }

    fn take_purpose(&self, id: RequestId) -> Option<Purpose> {
        let purpose = self.under_way.lock().purposes.remove(&id.0);
        self.has_room.notify_one();
        purpose
    }
}

/// Hands each request of the standard input to `serve`, and refuses the other lines.
fn read_requests(
    defaults: &Defaults,
    steps: &AtomicU64,
    mut serve: impl FnMut(Value, Asked) -> Result<(), EventError>,
) -> Result<(), EventError> {
    let mut input = io::stdin().lock();
    loop {
        let mut line = Vec::new();
        if input
            .by_ref()
            .take(MAX_ADDITION as u64)
            .read_until(b'\n', &mut line)?
            == 0
        {
            return Ok(());
        }
        if line.len() == MAX_ADDITION && !line.ends_with(b"\n") {
            input.skip_until(b'\n')?;
            answer(
                &Value::Null,
                Err(Refusal::new(
                    Kind::Limit,
                    "a request may have 24 MiB. Add the tasks in smaller batches",
                )),
            )?;
            continue;
        }
        // Some programs write a byte order mark first.
        let line = line
            .strip_prefix("\u{feff}".as_bytes())
            .unwrap_or(&line)
            .trim_ascii();
        steps.fetch_add(1, Ordering::SeqCst);
        if !line.is_empty() {
            match requests::read(line, defaults) {
                (id, Ok(asked)) => serve(id, asked)?,
                (id, Err(refusal)) => answer(&id, Err(refusal))?,
            }
        }
        steps.fetch_add(1, Ordering::SeqCst);
    }
}

fn answer_from_files(run: &RunDir, id: &Value, question: Question) -> Result<(), EventError> {
    let outcome = match question {
        Question::Keys => match calls::succeeded(run) {
            Ok(keys) => {
                return Ok(answers::print(json!({"id": id, "ok": true, "keys": keys}))?);
            }
            Err(error) => Err(error.into()),
        },
        Question::Ends(tasks) => {
            Follower::new(run, Cursor::default()).catch_up(Some(tasks), Cursor::default())
        }
    };
    let outcome = outcome.map_err(|error| Refusal::new(Kind::NotRead, error));
    Ok(answer(id, outcome.map(|()| Reply::Done))?)
}

/// For a run that has no coordinator, whose events are all in its files.
pub fn serve_ended(run: &RunDir, defaults: &Defaults) -> Result<(), EventError> {
    answers::greet()?;
    read_requests(defaults, &0.into(), |id, asked| match asked {
        Asked::Follow(cursor) => {
            answer(&id, Ok(Reply::Done))?;
            Follower::new(run, cursor).conclude()
        }
        Asked::OfTheFiles(question) => answer_from_files(run, &id, question),
        Asked::OfTheRun(_) => Ok(answer(
            &id,
            Err(Refusal::new(
                Kind::RunEnded,
                "the run has ended. Continue it first",
            )),
        )?),
    })
}

/// Returns whether every request has had its answer.
pub fn serve(run: &RunDir, connection: Connection, defaults: Defaults) -> Result<bool, EventError> {
    connection.wait_without_limit()?;
    let (sender, receiver) = connection.split();
    let link = Arc::new(Link {
        sender: Mutex::new(sender),
        under_way: Mutex::default(),
        has_room: Condvar::new(),
        steps: 0.into(),
    });
    answers::greet()?;

    let senders_link = Arc::clone(&link);
    let senders_run = run.clone();
    std::thread::Builder::new()
        .name("requests".into())
        .spawn(move || pass_requests_on(&senders_run, &senders_link, &defaults))?;
    let mut follower = None;
    if pass_answers_back(run, &link, receiver, &mut follower)? == End::OfInput {
        return Ok(true);
    }

    let mut is_complete = true;
    for purpose in link.end().into_values() {
        match purpose {
            Purpose::Request(id) => {
                is_complete = false;
                answer(&id, Err(Refusal::new(Kind::Unanswered, UNANSWERED)))?;
            }
            Purpose::StartToFollow(id, cursor) => {
                answer(&id, Ok(Reply::Done))?;
                follower.get_or_insert(Follower::new(run, cursor));
            }
            Purpose::Events | Purpose::EndOfInput => {}
        }
    }
    if let Some(follower) = &mut follower {
        follower.conclude()?;
    }
    Ok(is_complete)
}

fn pass_requests_on(run: &RunDir, link: &Link, defaults: &Defaults) {
    let outcome = read_requests(defaults, &link.steps, |id, asked| {
        match asked {
            Asked::OfTheRun(request) => link.send(request, Purpose::Request(id)),
            Asked::OfTheFiles(question) => answer_from_files(run, &id, question)?,
            Asked::Follow(cursor) => link.send(Request::Ping, Purpose::StartToFollow(id, cursor)),
        }
        Ok(())
    });
    if let Err(error) = outcome {
        link.steps.store(0, Ordering::SeqCst);
        tracing::warn!("no more requests are read: {error}");
    }
    link.send(Request::Ping, Purpose::EndOfInput);
}

#[derive(PartialEq)]
enum End {
    OfInput,
    OfRun,
}

fn pass_answers_back<'a>(
    run: &'a RunDir,
    link: &Link,
    mut receiver: MessageReceiver,
    follower: &mut Option<Follower<'a>>,
) -> Result<End, EventError> {
    let mut has_input = true;
    while has_input || !link.under_way.lock().purposes.is_empty() {
        let (id, outcome) = match receiver.receive() {
            Ok(Response::Answer(id, outcome)) => (id, outcome),
            Ok(Response::OtherVersion(message)) => return Err(io::Error::other(message).into()),
            Ok(Response::Event(..) | Response::Heartbeat) => continue,
            Err(_) => return Ok(End::OfRun),
        };
        match (link.take_purpose(id), outcome, &mut *follower) {
            (Some(Purpose::Request(id)), outcome, _) => answer(&id, outcome.map_err(Into::into))?,
            (Some(Purpose::StartToFollow(id, _)), _, Some(_)) => answer(&id, Ok(Reply::Done))?,
            (Some(Purpose::StartToFollow(id, cursor)), _, None) => {
                *follower = Some(Follower::new(run, cursor));
                // Whatever the program asks after this answer is after "now".
                link.send(Request::Follow(cursor), Purpose::Events);
                answer(&id, Ok(Reply::Done))?;
            }
            (Some(Purpose::Events), Ok(Reply::Events(page)), Some(follower)) => {
                tell_page(follower, page)?;
                link.send(Request::Events(follower.cursor), Purpose::Events);
            }
            (Some(Purpose::EndOfInput), ..) => has_input = false,
            (Some(Purpose::Events) | None, ..) => {}
        }
    }
    Ok(End::OfInput)
}

fn tell_page(follower: &mut Follower<'_>, page: EventPage) -> Result<(), EventError> {
    match page {
        EventPage::Known(cursor, tasks) => {
            follower.cursor = cursor;
            follower.told.extend(tasks);
        }
        EventPage::After(cursor, events) => {
            follower.cursor = cursor;
            let next = Instant::now() + pause_after(events.len());
            follower.tell_all(&events)?;
            std::thread::sleep(next.saturating_duration_since(Instant::now()));
        }
        EventPage::Gap(cursor, ended) => {
            follower.close_gap(&ended.into_iter().collect(), cursor)?
        }
    }
    Ok(())
}
