//! A value of every variant of all that is stored, with no two fields alike.
//!
//! The golden bytes beside this file encode these values. Add samples, and change none.

use std::sync::Arc;
use std::time::Duration;

use crate::ids::{Position, TaskId};
use crate::job::{Job, Labels};
use crate::ledger::decision::{Decision, Reason};
use crate::ledger::{Phase, TaskStatus};
use crate::ranks::{AllOf, Shape};
use crate::rundir::entry::{Entry, Invocation};
use crate::rundir::results::record::{End, Page, Piece, Record, Span, Start, Tally};
use crate::size::Holding;
use crate::task::{
    Affinity, Attempt, Command, Failure, Gpus, Interruption, Outcome, Place, Profile, Resources,
    Stream, Usage,
};
use crate::task::{SetupLine, ValueKey, Warning};
use crate::workload::disbatch::DisBatch;
use crate::workload::group::{Group, Line, RequestKey, Spec, Submission, TaskInput, Wait};
use crate::workload::id_map::IdRun;
use crate::workload::prelude::{Scope, Step};
use crate::workload::sweep::{Dimension, Sweep};
use crate::workload::template::Template;
use crate::workload::varying::{self, Choice, PathPattern, Pattern, Varying};
use crate::workload::weave::{Strand, Weave};

pub type Samples<T> = Vec<(&'static str, T)>;

const RESOURCES: Resources = Resources {
    cpus: 3,
    gpus: Gpus(1500),
    memory: 5 << 30,
};
const ATTEMPT: Attempt = Attempt {
    task: TaskId(300),
    number: 2,
};

pub fn lines() -> Samples<Vec<Line>> {
    let line = |command| {
        vec![Line {
            number: 200,
            command,
        }]
    };
    vec![
        ("line.shell", line(Command::Shell(b"echo \xff $n".into()))),
        (
            "line.words",
            line(Command::Words(vec!["gzip".into(), "a b".into()])),
        ),
    ]
}

fn submission(spec: Spec, after: Vec<(Wait, String)>) -> Submission {
    Submission {
        source: "tasks.txt".into(),
        specs: vec![spec],
        groups: vec![Group {
            name: Some("align".into()),
            line_number: 7,
            spec: 0,
            lines: 4,
            after,
            after_tasks: Vec::new(),
        }],
        ids: vec![IdRun {
            position: Position(0),
            id: TaskId(9),
            length: 4,
        }],
        weaves: Vec::new(),
        prelude: Default::default(),
        request: None,
    }
}

fn spec_with_every_option() -> Spec {
    let numbers = Dimension::Numbers {
        name: "n".into(),
        first: -5,
        step: 2,
        count: 3,
        width: 4,
    };
    let rows = Dimension::Rows {
        names: vec!["a".into(), "b".into()],
        cells: [b"x", b"\xff"].into_iter().collect(),
    };
    Spec {
        disbatch: None,
        profile: Arc::new(Profile {
            need: RESOURCES,
            affinity: Affinity::Strict,
            priority: -7,
            time_limit: Some(Duration::from_millis(90_500)),
            max_output: Some(1 << 20),
            setup: vec!["module load bwa".into()],
            cwd: "/data".into(),
            scratch: true,
            environment: Some(vec!["HOME=/home/u".into()].into()),
            ..Profile::default()
        }),
        sweep: Sweep(vec![numbers, rows]),
        variables: vec![("E".into(), "1".into())],
        template: Template::new(vec!["gzip".into(), "{}".into()]).ok(),
        retries: 6,
        time_request: Some(Duration::from_secs(60)),
        pools: vec![("licence".into(), 2)],
        varying: Default::default(),
    }
}

pub fn submissions() -> Samples<Submission> {
    let waits = vec![
        (Wait::Success, "s".into()),
        (Wait::End, "e".into()),
        (Wait::Each, "p".into()),
    ];
    let unbound_with_bash_template = Spec {
        profile: Arc::new(Profile {
            affinity: Affinity::None,
            ..Profile::default()
        }),
        template: Template::new(vec!["wc <{} >'{.}' \"{/}\" {//} {/.} $(({#}))".into()]).ok(),
        ..Spec::default()
    };
    vec![
        (
            "submission.defaults",
            submission(Spec::default(), Vec::new()),
        ),
        (
            "submission.every_option",
            submission(spec_with_every_option(), waits),
        ),
        (
            "submission.bash_template",
            submission(unbound_with_bash_template, Vec::new()),
        ),
    ]
}

pub fn scripted_submission() -> Samples<Submission> {
    let setup = |line, text: &str| SetupLine {
        line,
        text: text.into(),
        is_guarded: line == 2,
    };
    let step = |line, scope| Step {
        setup: setup(line, "a=1"),
        defines: true,
        activates: line == 2,
        scope,
    };
    let pattern = Pattern(vec![
        varying::Piece::Text("a".into()),
        varying::Piece::Variable("n".into()),
        varying::Piece::TaskId,
    ]);
    let path = Some(PathPattern {
        base: "/data".into(),
        pattern: pattern.clone(),
    });
    fn choice<T>(pattern: &Pattern, value: T) -> Option<Choice<T>> {
        Some(Choice {
            pattern: pattern.clone(),
            values: [("a1".into(), value)].into(),
        })
    }
    let spec = Spec {
        profile: Arc::new(Profile {
            warning: Some(Warning {
                signal: 10,
                before: Duration::from_secs(60),
            }),
            again_on_exit: Some(99),
            shape: Shape {
                ranks: Some(4),
                nodes: Some(2),
                takes_all: Some(AllOf::CpusAndGpus),
            },
            mpi: Some("pmix".into()),
            setup_dir: Some("/data".into()),
            node_setup: vec![setup(0, "stage")],
            node_teardown: vec!["unstage".into()],
            ..Profile::default()
        }),
        varying: Varying {
            cpus: choice(&pattern, 2),
            ranks: choice(&pattern, 4),
            memory: choice(&pattern, vec![1 << 30, 4 << 30]),
            time_limit: choice(&pattern, Duration::from_secs(90)),
            cwd: path.clone(),
            files: [path.clone(), path],
        },
        disbatch: Some(DisBatch { first_id: 4 }),
        ..Spec::default()
    };
    let steps = vec![
        step(1, Scope::Run),
        step(2, Scope::Node),
        step(
            3,
            Scope::Task {
                after: vec![0],
                needs: vec!["a".into()],
            },
        ),
    ];
    let scripted = Submission {
        prelude: Arc::new(steps.into()),
        ..submission(spec, Vec::new())
    };
    vec![("submission.scripted", scripted)]
}

pub fn woven_submission() -> Samples<Submission> {
    let strand = |id| Strand {
        id: TaskId(id),
        length: 1,
        step: 1,
    };
    let woven = Submission {
        ids: Vec::new(),
        weaves: vec![Weave {
            position: Position(0),
            repeats: 2,
            strands: vec![strand(1), strand(9)],
        }],
        ..submission(Spec::default(), Vec::new())
    };
    vec![
        ("submission.woven", woven),
        ("submission.job", job_submission()),
    ]
}

fn job_submission() -> Submission {
    let job = Job {
        labels: Labels {
            name: "a".into(),
            user: "b".into(),
            account: "c".into(),
            partition: "d".into(),
            qos: "e".into(),
            comment: "f".into(),
            dependency: "g".into(),
            submitted_millis: 8,
        },
        is_array: true,
        throttle: Some(2),
        files: [Some("/%j.out".into()), Some("/%j.err".into())],
        appends: true,
        variables: vec![("SLURM_NTASKS".into(), "2".into())],
        is_packed: true,
        has_real_id: true,
    };
    let profile = Arc::new(Profile {
        job: Some(Arc::new(job)),
        ..Profile::default()
    });
    let mut submission = submission(
        Spec {
            profile,
            ..Spec::default()
        },
        vec![(Wait::Failure, "a".into())],
    );
    let input = |wait| TaskInput {
        wait,
        task: TaskId(3),
        is_for_group: true,
    };
    submission.groups[0].after_tasks = [Wait::Success, Wait::End, Wait::Each, Wait::Failure]
        .map(input)
        .into();
    submission.request = Some(RequestKey {
        name: "r".into(),
        hash: 5,
    });
    submission
}

fn decided(phase: Phase, reason: Reason) -> Entry {
    let status = TaskStatus {
        epoch: 3,
        attempt: 2,
        phase,
        began: phase == Phase::Running,
    };
    Entry::Decided(Decision {
        tasks: TaskId(5)..TaskId(300),
        status,
        reason,
    })
}

pub fn entries_of_format_1() -> Samples<Entry> {
    let node = || "n1".to_owned();
    let unix_millis = 1_700_000_000_000;
    vec![
        (
            "entry.waiting.continued",
            decided(Phase::Waiting, Reason::Continued),
        ),
        (
            "entry.running.rerun",
            decided(Phase::Running, Reason::Rerun),
        ),
        (
            "entry.interrupted.retry",
            decided(Phase::Interrupted, Reason::Retry),
        ),
        (
            "entry.succeeded.node_lost",
            decided(Phase::Succeeded, Reason::NodeLost(node())),
        ),
        (
            "entry.node_set_aside",
            decided(Phase::Waiting, Reason::NodeSetAside(node())),
        ),
        (
            "entry.skipped.because",
            decided(Phase::Skipped, Reason::Because(TaskId(4))),
        ),
        (
            "entry.cancelled",
            decided(Phase::Cancelled, Reason::Cancelled),
        ),
        (
            "entry.too_many_failures",
            decided(Phase::Cancelled, Reason::TooManyFailures),
        ),
        (
            "entry.failed.impossible",
            decided(Phase::Failed, Reason::Impossible("too large".into())),
        ),
        ("entry.spool", Entry::Spool("/scratch/hqt-1".into())),
        (
            "entry.joined",
            Entry::Joined {
                node: node(),
                capacity: RESOURCES,
                unix_millis,
            },
        ),
        (
            "entry.left",
            Entry::Left {
                node: node(),
                unix_millis,
            },
        ),
    ]
}

fn start() -> Start {
    let place = Place {
        cpus: vec![4, 200],
        gpus: vec!["GPU-a".into()],
        numa: vec![1],
    };
    Start {
        attempt: ATTEMPT,
        unix_millis: 1_700_000_000_000,
        place,
    }
}

fn page(output_at: Option<u64>, record: Record) -> Page {
    Page {
        epoch: 3,
        node: "n1".into(),
        output_at,
        records: vec![record],
    }
}

fn piece(stream: Stream) -> Page {
    page(
        Some(1000),
        Record::Piece(Piece {
            attempt: ATTEMPT,
            stream,
            offset: 70_000,
            length: 500,
        }),
    )
}

fn ended(outcome: Outcome) -> Page {
    page(None, Record::Ended(end(outcome)))
}

fn end(outcome: Outcome) -> End {
    End {
        start: start(),
        fingerprint: 0x0123_4567_89ab_cdef,
        outcome,
        usage: Usage {
            wall_micros: 11,
            cpu_micros: 12,
            max_rss_kib: 13,
            setup_micros: 0,
        },
        streams: [
            Tally {
                kept: 21,
                dropped: 22,
            },
            Tally {
                kept: 23,
                dropped: 24,
            },
        ],
        stderr_tail: "oh".into(),
        value_size: None,
    }
}

/// Only format 2 has these.
pub fn pages_of_a_call() -> Samples<Page> {
    let returned = End {
        value_size: Some(70_500),
        ..end(Outcome::Succeeded)
    };
    vec![
        ("page.value", piece(Stream::Value)),
        ("page.returned", page(None, Record::Ended(returned))),
    ]
}

pub fn submission_of_calls() -> Samples<Submission> {
    let profile = Profile {
        worker: Some(["python".into(), "serve.py".into()].into()),
        ..Profile::default()
    };
    let spec = Spec {
        profile: profile.into(),
        ..Spec::default()
    };
    vec![(
        "submission.calls",
        Submission {
            specs: vec![spec],
            ..Submission::default()
        },
    )]
}

pub fn pages() -> Samples<Page> {
    let failed = |failure| ended(Outcome::Failed(failure));
    let interrupted = |cause| ended(Outcome::Interrupted(cause));
    vec![
        ("page.stdout", piece(Stream::Stdout)),
        ("page.stderr", piece(Stream::Stderr)),
        ("page.started", page(None, Record::Started(start()))),
        ("page.succeeded", ended(Outcome::Succeeded)),
        ("page.exit", failed(Failure::Exit(3))),
        ("page.signal", failed(Failure::Signal(9))),
        (
            "page.time_limit",
            failed(Failure::TimeLimit(Duration::from_millis(1500))),
        ),
        ("page.memory_limit", failed(Failure::MemoryLimit(1 << 30))),
        ("page.out_of_memory", failed(Failure::OutOfMemory)),
        (
            "page.cannot_start",
            failed(Failure::CannotStart("no such file".into())),
        ),
        ("page.stopped", interrupted(Interruption::Stopped)),
        ("page.full", interrupted(Interruption::Full("/data".into()))),
        ("page.cancelled", ended(Outcome::Cancelled)),
    ]
}

pub fn spans() -> Samples<Span> {
    vec![(
        "span",
        Span {
            bytes: 40..70_000,
            tasks: TaskId(5)..=TaskId(300),
        },
    )]
}

pub fn entries_since_format_2() -> Samples<Entry> {
    vec![
        (
            "entry.cancelling",
            Entry::Cancelling {
                epoch: 3,
                tasks: TaskId(5)..TaskId(300),
            },
        ),
        (
            "entry.lost_while_running",
            decided(Phase::Waiting, Reason::LostWhileRunning("n1".into())),
        ),
        (
            "entry.node_suspected",
            decided(Phase::Waiting, Reason::NodeSuspected("n1".into())),
        ),
        ("entry.resubmitted", Entry::Resubmitted),
        (
            "entry.invoked",
            Entry::Invoked(Invocation {
                words: vec!["hqt".into(), "run".into()],
                folder: "/a".into(),
                run: "/a/t.hq".into(),
                is_in_job: true,
            }),
        ),
        (
            "entry.spread",
            Entry::Spread {
                epoch: 2,
                attempt: Attempt {
                    task: TaskId(7),
                    number: 1,
                },
                holdings: vec![Holding {
                    node: "n1".into(),
                    ranks: 2,
                    resources: Resources {
                        cpus: 4,
                        ..Resources::default()
                    },
                }],
            },
        ),
        ("entry.values-dropped", Entry::ValuesDropped),
        ("entry.value", Entry::Value(ValueKey(7), "a=1".into())),
        ("entry.saved", decided(Phase::Waiting, Reason::Saved)),
        (
            "entry.more_memory",
            decided(Phase::Waiting, Reason::MoreMemory),
        ),
    ]
}
