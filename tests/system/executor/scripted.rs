//! A coordinator that says only what a test tells it to, for one real supervisor and executor.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::time::{Duration, Instant};

use hqt_core::ids::TaskId;
use hqt_core::paths::path_bytes;
use hqt_core::protocol::channel::{self, GREETING_SIZE, Opener, Sealer};
use hqt_core::protocol::messages::{Allotment, Report, Settings, ToCoordinator, ToExecutor};
use hqt_core::rundir::layout::RunDir;
use hqt_core::storage::blockage::Blockage;
use hqt_core::task::{Attempt, Batch, Command, Profile, Resources, Task};
use hqt_tests::{Job, Lab, until};
use nix::sys::socket::{setsockopt, sockopt};

use crate::network::within_network;

/// It bounds a failure, and measures nothing.
const DEADLINE: Duration = Duration::from_secs(120);

/// The executor's and the supervisor's process ids, as shell text.
pub const EXECUTOR: &str = "$(pgrep -f '^hqt executor')";
pub const SUPERVISOR: &str = "$(pgrep -x hq-guardian)";

pub struct ScriptedCoordinator {
    /// For `Welcome`. The results go to the folder `spool`.
    pub settings: Settings,
    /// For the tasks that are sent from now on.
    pub profile: Profile,
    /// All that the executor has said.
    pub heard: Vec<ToCoordinator>,
    stream: TcpStream,
    sealer: Sealer,
    opener: Opener,
    tasks_sent: u32,
}

/// Listens on the lab's own loopback address.
fn listen(lab: &Lab) -> TcpListener {
    let listener = within_network(lab, || TcpListener::bind("127.0.0.1:0").unwrap());
    // So small that a few messages fill it, when the test does not read them.
    setsockopt(&listener, sockopt::RcvBuf, &4096).unwrap();
    listener.set_nonblocking(true).unwrap();
    listener
}

impl ScriptedCoordinator {
    /// Starts a node, with the shell text `prefix` before its command, and waits for its `Hello`.
    pub fn start_node(lab: &Lab, prefix: &str) -> (Self, Job) {
        lab.ok("mkdir -p spool; echo true >t; hqt run t");
        let run = RunDir::find(&lab.path("t.hq")).unwrap();
        let listener = listen(lab);
        let port = listener.local_addr().unwrap().port();
        let node = lab.start(&format!(
            "{prefix} hqt guardian --run t.hq --host=127.0.0.1 --port={port}"
        ));

        let mut accepted = None;
        until("the executor connects", || {
            accepted = listener.accept().ok();
            accepted.is_some()
        });
        let (mut stream, _) = accepted.unwrap();
        stream.set_read_timeout(Some(DEADLINE)).unwrap();
        let mut greeting = [0; GREETING_SIZE];
        stream.read_exact(&mut greeting).unwrap();
        let (answer, sealer, opener) = channel::answer(&run.key().unwrap(), &greeting).unwrap();
        stream.write_all(&answer).unwrap();

        let work = path_bytes(&lab.path(""));
        let mut coordinator = Self {
            settings: Settings {
                quota_wait: Duration::from_secs(600),
                node_gpus: None,
                mpi: None,
                run: run.id,
                epoch: 2,
                run_dir: path_bytes(&run.path),
                submit_dir: work.clone(),
                files: vec![path_bytes(&lab.path("spool/results.0"))],
                watched: Vec::new(),
                grace: Duration::from_secs(1),
                sync_interval: Duration::from_millis(100),
                lease: Some(Duration::from_secs(4)),
                allotment: Allotment::default(),
            },
            profile: Profile {
                cwd: work,
                need: Resources {
                    cpus: 1,
                    ..Resources::default()
                },
                ..Profile::default()
            },
            heard: Vec::new(),
            stream,
            sealer,
            opener,
            tasks_sent: 0,
        };
        coordinator.until(|message| matches!(message, ToCoordinator::Hello(_)));
        (coordinator, node)
    }

    /// As [`start_node`](Self::start_node), and waits until the node is ready.
    pub fn with_ready_node(lab: &Lab, prefix: &str) -> (Self, Job) {
        let (mut coordinator, node) = Self::start_node(lab, prefix);
        coordinator.welcome();
        (coordinator, node)
    }

    pub fn send(&mut self, message: &ToExecutor) {
        let mut bytes = Vec::new();
        self.sealer.seal(message, &mut bytes).unwrap();
        self.stream.write_all(&bytes).unwrap();
    }

    pub fn send_welcome(&mut self) {
        self.send(&ToExecutor::Welcome(Box::new(self.settings.clone())));
    }

    #[track_caller]
    pub fn welcome(&mut self) {
        self.send_welcome();
        self.until(|message| matches!(message, ToCoordinator::Ready(_)));
    }

    /// Sends `count` tasks that run `line`. Their ids count on from 1.
    pub fn run(&mut self, count: u32, line: &str) {
        let task = |id| Task {
            attempt: Attempt {
                task: TaskId(id),
                number: 0,
            },
            fingerprint: 0,
            command: Command::Shell(line.into()),
            variables: Vec::new(),
            node_step: None,
            own_steps: Vec::new(),
            script: None,
        };
        let first = self.tasks_sent + 1;
        self.tasks_sent += count;
        self.send(&ToExecutor::Run(vec![Batch {
            profile: Arc::new(self.profile.clone()),
            awaited: false,
            released: false,
            tasks: (first..=self.tasks_sent).map(task).collect(),
        }]));
    }

    fn receive(&mut self) -> io::Result<ToCoordinator> {
        let message: ToCoordinator = self.opener.receive(&mut self.stream)?;
        self.heard.push(message.clone());
        Ok(message)
    }

    /// Reads up to the first message that `is_awaited`, and returns that.
    #[track_caller]
    pub fn until(&mut self, is_awaited: impl Fn(&ToCoordinator) -> bool) -> ToCoordinator {
        let began = Instant::now();
        loop {
            let received = self.receive();
            assert!(
                received.is_ok() && began.elapsed() < DEADLINE,
                "the message never came: {received:?} after {:?}",
                self.heard
            );
            let message = received.unwrap();
            if is_awaited(&message) {
                return message;
            }
        }
    }

    /// Reads `count` heartbeats, which takes an idle executor as many seconds.
    #[track_caller]
    pub fn until_heartbeats(&mut self, count: usize) {
        for _ in 0..count {
            self.until(|message| {
                matches!(message, ToCoordinator::Progress(progress)
                    if progress.started.is_empty() && progress.exited.is_empty())
            });
        }
    }

    #[track_caller]
    pub fn until_blockage_changes(&mut self) -> Option<Blockage> {
        match self.until(|message| matches!(message, ToCoordinator::Blocked { .. })) {
            ToCoordinator::Blocked { by, .. } => by,
            _ => unreachable!(),
        }
    }

    /// Every result that has been reported so far.
    pub fn results(&self) -> Vec<Report> {
        let mut results = Vec::new();
        for message in &self.heard {
            if let ToCoordinator::Stored(reports) = message {
                results.extend_from_slice(reports);
            }
        }
        results
    }

    /// Reads until every task that was sent has a result.
    #[track_caller]
    pub fn until_all_results(&mut self) -> Vec<Report> {
        while self.results().len() < self.tasks_sent as usize {
            self.until(|message| matches!(message, ToCoordinator::Stored(_)));
        }
        self.results()
    }

    /// Reads to the end, and returns how the connection ended: `UnexpectedEof` is the orderly way.
    pub fn until_end(&mut self) -> io::ErrorKind {
        let began = Instant::now();
        loop {
            assert!(began.elapsed() < DEADLINE, "it never ended");
            if let Err(error) = self.receive() {
                return error.kind();
            }
        }
    }

    /// Reads until nothing has come for `time`. The connection must stay open.
    #[track_caller]
    pub fn until_quiet_for(&mut self, time: Duration) {
        self.stream.set_read_timeout(Some(time)).unwrap();
        assert_eq!(self.until_end(), io::ErrorKind::WouldBlock);
        self.stream.set_read_timeout(Some(DEADLINE)).unwrap();
    }

    /// Tells the executor to leave, and sees it do so in an orderly way.
    #[track_caller]
    pub fn dismiss(mut self, status: u8) {
        self.send(&ToExecutor::Finish(status));
        assert_eq!(self.until_end(), io::ErrorKind::UnexpectedEof);
    }
}
