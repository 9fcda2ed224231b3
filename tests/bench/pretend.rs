//! `pretend NODES DEPTH SRUN'S ARGUMENTS...`: executors that start no process.
//!
//! Each has a real encrypted connection and a real file of results, which it syncs before it
//! reports. Every task succeeds as it arrives.

use std::io::{BufReader, Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::sync::mpsc::{Receiver, sync_channel};
use std::sync::{Barrier, Mutex};

use hqt_core::ids::JobId;
use hqt_core::protocol::channel::{self, GREETING_SIZE, Key};
use hqt_core::protocol::messages::{
    Description, Hello, Progress, Report, Step, ToCoordinator, ToExecutor, VERSION,
};
use hqt_core::rundir::results::record::{End, Record, Start};
use hqt_core::task::{Outcome, Resources, Task};
use hqt_executor::spool::backlog::Backlog;
use hqt_executor::spool::writer::{Author, Packed, SpoolWriter};

const CPUS: u32 = 128;

struct Fleet {
    nodes: u32,
    depth: u32,
    port: u16,
    key: Key,
}

pub fn main(words: &[String]) {
    hqt_executor::sys::inheritance::raise_open_files().unwrap();
    let run = words
        .iter()
        .skip_while(|word| *word != "--run")
        .nth(1)
        .unwrap();
    let fleet = Fleet {
        nodes: words[0].parse().unwrap(),
        depth: words[1].parse().unwrap(),
        port: words
            .iter()
            .find_map(|word| word.strip_prefix("--port="))
            .unwrap()
            .parse()
            .unwrap(),
        key: std::fs::read(Path::new(run).join("key"))
            .unwrap()
            .try_into()
            .unwrap(),
    };
    let (fleet, all_at_once) = (&fleet, &Barrier::new(fleet.nodes as usize));
    std::thread::scope(|scope| {
        for number in 0..fleet.nodes {
            scope.spawn(move || {
                all_at_once.wait();
                serve(fleet, number);
            });
        }
    });
}

fn serve(fleet: &Fleet, number: u32) {
    let mut stream = TcpStream::connect(("127.0.0.1", fleet.port)).unwrap();
    stream.set_nodelay(true).unwrap();
    let exchange = |greeting: &[u8; GREETING_SIZE]| {
        let mut answer = [0; GREETING_SIZE];
        stream
            .write_all(greeting)
            .and_then(|()| stream.read_exact(&mut answer))
            .map(|()| answer)
    };
    let (sealer, mut opener) = channel::call(&fleet.key, exchange).unwrap();
    let (sealer, mut reader) = (Mutex::new(sealer), BufReader::new(&stream));
    let say = |message: ToCoordinator| {
        let (mut sealer, mut bytes) = (sealer.lock().unwrap(), Vec::new());
        sealer
            .seal(&message, &mut bytes)
            .and_then(|()| (&stream).write_all(&bytes))
            .unwrap();
    };
    let node = format!("p{number}");
    let step = Step {
        job: JobId(1),
        number: 0,
        nodes: fleet.nodes,
        is_first: number == 0,
        has_plugin: true,
    };
    say(ToCoordinator::Hello(Hello {
        version: VERSION.into(),
        node: node.clone(),
        launch: Some(0),
        step: Some(step),
    }));
    let ToExecutor::Welcome(settings) = opener.receive(&mut reader).unwrap() else {
        panic!("{node} is not welcome")
    };
    let author = Author {
        run: settings.run,
        epoch: settings.epoch,
        node,
    };
    let writer = SpoolWriter::open(hqt_core::paths::path(&settings.files[0]), author).unwrap();
    let capacity = Resources {
        cpus: CPUS,
        ..Resources::default()
    };
    say(ToCoordinator::Ready(Description {
        capacity,
        max_running: CPUS,
        notes: Vec::new(),
    }));
    let (ended, to_store) = sync_channel(256);
    std::thread::scope(|scope| {
        scope.spawn(|| store(writer, to_store, &say));
        loop {
            let tasks: Vec<Task> = match opener.receive(&mut reader).unwrap() {
                ToExecutor::Run(batches) => {
                    batches.into_iter().flat_map(|batch| batch.tasks).collect()
                }
                ToExecutor::Finish(_) => return drop(ended),
                ToExecutor::Recall(_) => {
                    say(ToCoordinator::Returned(Vec::new()));
                    continue;
                }
                _ => Vec::new(),
            };
            let started: Vec<_> = tasks.iter().map(|task| task.attempt).collect();
            say(ToCoordinator::Progress(Progress {
                exited: started.clone(),
                started,
                failed: Vec::new(),
                depth: fleet.depth,
            }));
            ended.send(tasks).unwrap();
        }
    });
}

fn store(mut writer: SpoolWriter, to_store: Receiver<Vec<Task>>, say: &impl Fn(ToCoordinator)) {
    while let Ok(first) = to_store.recv() {
        let (mut backlog, mut reports) = (Backlog::default(), Vec::new());
        for Task {
            attempt,
            fingerprint,
            ..
        } in first
            .into_iter()
            .chain(to_store.try_iter().take(256).flatten())
        {
            let (place, usage, streams, stderr_tail) = Default::default();
            let start = Start {
                attempt,
                unix_millis: 0,
                place,
            };
            let end = End {
                start,
                fingerprint,
                outcome: Outcome::Succeeded,
                usage,
                streams,
                stderr_tail,
            };
            reports.push(Report::from(end.clone()));
            backlog.push(Record::Ended(end));
        }
        if !reports.is_empty() {
            writer
                .store(
                    &backlog
                        .take()
                        .into_iter()
                        .map(|chunk| Packed::new(chunk).unwrap())
                        .collect::<Vec<_>>(),
                )
                .unwrap();
            say(ToCoordinator::Stored(reports));
        }
    }
    writer.close().unwrap();
}
