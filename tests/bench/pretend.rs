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

struct Setup {
    nodes: u32,
    /// How many tasks each executor asks to have queued.
    depth: u32,
    port: u16,
    key: Key,
}

impl Setup {
    fn from_arguments(words: &[String]) -> Self {
        let run_option = words.iter().position(|word| word == "--run").unwrap();
        let key = std::fs::read(Path::new(&words[run_option + 1]).join("key")).unwrap();
        let port = words.iter().find_map(|word| word.strip_prefix("--port="));
        Self {
            nodes: words[0].parse().unwrap(),
            depth: words[1].parse().unwrap(),
            port: port.unwrap().parse().unwrap(),
            key: key.try_into().unwrap(),
        }
    }
}

pub fn main(words: &[String]) {
    hqt_executor::sys::inheritance::raise_open_files().unwrap();
    let setup = &Setup::from_arguments(words);
    let all_at_once = &Barrier::new(setup.nodes as usize);
    std::thread::scope(|scope| {
        for number in 0..setup.nodes {
            scope.spawn(move || {
                all_at_once.wait();
                serve(setup, number);
            });
        }
    });
}

fn serve(setup: &Setup, number: u32) {
    let mut stream = TcpStream::connect(("127.0.0.1", setup.port)).unwrap();
    stream.set_nodelay(true).unwrap();
    let exchange = |greeting: &[u8; GREETING_SIZE]| {
        let mut answer = [0; GREETING_SIZE];
        stream
            .write_all(greeting)
            .and_then(|()| stream.read_exact(&mut answer))
            .map(|()| answer)
    };
    let (sealer, mut opener) = channel::call(&setup.key, exchange).unwrap();
    let sealer = Mutex::new(sealer);
    let mut reader = BufReader::new(&stream);
    let send = |message: ToCoordinator| {
        // The lock is held over the write, since packets must arrive in the order of their sealing.
        let mut sealer = sealer.lock().unwrap();
        let mut bytes = Vec::new();
        sealer.seal(&message, &mut bytes).unwrap();
        (&stream).write_all(&bytes).unwrap();
    };

    let node = format!("p{number}");
    let step = Step {
        job: JobId(1),
        number: 0,
        nodes: setup.nodes,
        is_first: number == 0,
        has_plugin: true,
    };
    send(ToCoordinator::Hello(Hello {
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
    send(ToCoordinator::Ready(Description {
        capacity,
        max_running: CPUS,
        notes: Vec::new(),
    }));

    let (ended, to_store) = sync_channel(256);
    std::thread::scope(|scope| {
        scope.spawn(|| store(writer, to_store, &send));
        loop {
            let tasks: Vec<Task> = match opener.receive(&mut reader).unwrap() {
                ToExecutor::Run(batches) => {
                    batches.into_iter().flat_map(|batch| batch.tasks).collect()
                }
                ToExecutor::Finish(_) => return drop(ended),
                ToExecutor::Recall(_) => {
                    send(ToCoordinator::Returned(Vec::new()));
                    continue;
                }
                // The answer to any other message serves as a heartbeat.
                _ => Vec::new(),
            };
            let started: Vec<_> = tasks.iter().map(|task| task.attempt).collect();
            send(ToCoordinator::Progress(Progress {
                exited: started.clone(),
                started,
                failed: Vec::new(),
                depth: setup.depth,
            }));
            ended.send(tasks).unwrap();
        }
    });
}

fn success_of(task: &Task) -> End {
    End {
        start: Start {
            attempt: task.attempt,
            unix_millis: 0,
            place: Default::default(),
        },
        fingerprint: task.fingerprint,
        outcome: Outcome::Succeeded,
        usage: Default::default(),
        streams: Default::default(),
        stderr_tail: Default::default(),
        value_size: None,
    }
}

/// Stores all the tasks that have arrived with one sync, reports them, and starts over.
fn store(mut writer: SpoolWriter, to_store: Receiver<Vec<Task>>, send: &impl Fn(ToCoordinator)) {
    while let Ok(mut tasks) = to_store.recv() {
        tasks.extend(to_store.try_iter().take(256).flatten());
        if tasks.is_empty() {
            continue;
        }

        let mut backlog = Backlog::default();
        let mut reports = Vec::new();
        for task in tasks {
            let end = success_of(&task);
            reports.push(Report::from(end.clone()));
            backlog.push(Record::Ended(end));
        }
        let chunks = backlog.into_chunks().into_iter();
        let packed: Vec<Packed> = chunks.map(|chunk| Packed::new(chunk).unwrap()).collect();
        writer.store(&packed).unwrap();
        send(ToCoordinator::Stored(reports));
    }
    writer.close().unwrap();
}
