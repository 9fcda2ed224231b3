//! Open runs, and the commands that change a live run.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};

use hqt_core::api::client::{CallError, Client};
use hqt_core::api::error::{ApiError, Malformation};
use hqt_core::api::request::{Addition, Reply, Request, RequestId, Response};
use hqt_core::ids::TaskId;
use hqt_core::paths::path_bytes;
use hqt_core::protocol::connection::Connection;
use hqt_core::protocol::messages::{ToCoordinator, VERSION};
use hqt_core::rundir::layout::RunDir;
use hqt_core::rundir::summary;
use hqt_core::task::{Command, Profile, Resources};
use hqt_core::workload::group::{Group, Line, Spec, Submission};
use hqt_tests::Lab;

use crate::UNTIL_GO;
use crate::network::within_network;

#[test]
fn added_tasks_have_the_callers_directory_and_environment_and_exit_status() {
    let lab = Lab::local();
    let waiter = lab.start("hqt wait run");
    let run = lab.start("hqt run --open --dir=run");
    lab.ok("hqt wait run --ready; mkdir sub; cd sub; X=mine hqt add ../run --wait -- 'echo $X ${PWD##*/}'").prints("1\n");
    lab.run("hqt add run --wait -- 'exit 7'")
        .exits(7)
        .prints("2\n")
        .says("see why with: hqt why");
    lab.run("hqt add run --wait --cpus=3 -- true")
        .exits(1)
        .prints("3\n");
    lab.ok("printf 'echo a\\necho a\\n' | hqt add run --name=twins --file=-")
        .prints("4\n5\n");
    lab.ok("hqt add run --after=twins --wait -- echo last")
        .prints("6\n");
    lab.run("hqt add run --after=twin -- true")
        .exits(2)
        .says("did you mean `twins`?");
    lab.ok("hqt close run");
    run.finish().exits(1);
    waiter.finish().exits(1);
    lab.ok("hqt cat run").prints("mine sub\na\na\nlast\n");
    lab.run("hqt add run -- true")
        .exits(2)
        .says("the run is finished");
}

#[test]
fn drain_stops_the_run_and_added_tasks_are_kept_for_the_next() {
    let lab = Lab::local();
    lab.write("t", UNTIL_GO);
    let run = lab.start("hqt run t --jobs=1");
    lab.until_tasks("t", "running", 1);
    lab.ok("X=kept hqt add t -- 'echo $X'; hqt drain t; touch go");
    run.finish()
        .exits(3)
        .says("it was drained")
        .says("1 succeeded, 1 waiting");
    lab.ok("hqt run t --print").prints("kept\n");
    lab.run_as_another("cat t.hq/catalog")
        .exits(1)
        .says("Permission denied");
}

#[test]
fn an_open_run_ends_when_it_has_been_idle() {
    let lab = Lab::local();
    lab.ok("hqt run --open --dir=run --idle=200ms")
        .says("0 tasks, open for more");
    lab.run("hqt wait nothing --timeout=50ms")
        .exits(124)
        .says("does not exist");
}

#[test]
fn cancel_works_in_every_state() {
    let lab = Lab::local();
    let file = "#HQ --cpus=3\ntrue\n#HQ --name=done\ntrue\n#HQ --name=a --after=done --for i=1..4\nsetsid sleep 1000 & sleep 1000\n\
        #HQ --after=a\ntrue\n#HQ --after=a\n/bin/true\n";
    lab.write("t", file);
    let run = lab.start("hqt run t");
    lab.until_tasks("t 3-6", "running", 2);
    lab.run("hqt cancel t").exits(2).says("say which tasks");
    lab.ok("hqt cancel t 1-2")
        .says("cancelled 0 tasks: none of them was waiting or running");
    lab.ok("hqt cancel t 7 5,6").says("cancelled 3 tasks");
    lab.ok("hqt cancel t 3");
    lab.until("[ $(pgrep -cx sleep) = 2 ]");
    lab.ok("hqt cancel t --all");
    run.finish().exits(1);
    lab.until_no_process_is_left();
    assert_eq!(
        lab.column("t", "state"),
        "failed succeeded cancelled cancelled cancelled cancelled cancelled skipped"
    );
    lab.ok("hqt cancel t --all").says("cancelled 0 tasks");
}

/// A second host: a network namespace and a host name of its own, with the same files.
const ELSEWHERE: &str = "unshare --net --uts sh -c 'hostname other; echo $$ >other.pid; exec sleep 1000' & \
    until [ -s other.pid ]; do sleep 0.01; done; other=\"nsenter -t $! --net --uts\"; \
    ip link set isolated1 netns $!; $other ip address add 192.0.2.2/24 dev isolated1; $other ip link set isolated1 up; \
    other=\"$other setpriv --reuid=65534 --regid=65534 --clear-groups\"";

#[test]
fn another_host_can_steer_and_join_a_run() {
    let lab = Lab::local();
    lab.write("t", format!("{UNTIL_GO}\n"));
    let run = lab.start("hqt run t --cpus=2");
    lab.ok("hqt wait t --ready");
    let script = "$other hqt add t -- 'echo $HQT_NODE; touch go'; $other hqt join t";
    lab.root(&format!("{ELSEWHERE}; {script}")).says("joining");
    run.finish().exits(0).says("1 node joined, with 2 CPUs");
    lab.ok("hqt cat t").prints("other\n");
}

#[test]
fn strangers_get_nothing_and_disturb_nothing() {
    let lab = Lab::local();
    lab.write("t", format!("{UNTIL_GO}\n"));
    let run = lab.start("ulimit -n 256; hqt run t");
    let joined = lab.start("hqt wait t --ready; hqt join t");
    lab.until("hqt status t --json | grep -q '\"up\".*\"up\"'");
    lab.run_as_another("hqt cancel t --all")
        .exits(2)
        .says("t.hq/key: Permission denied");
    lab.run("cp t.hq/key right; head -c 32 /dev/urandom >t.hq/key; hqt cancel t --all")
        .exits(2)
        .says("cannot reach");
    lab.ok("cp right t.hq/key");
    let socket = format!(
        "/dev/tcp/127.0.0.1/{}",
        lab.ok("ss -Hltn | grep -oP ':\\K[0-9]+'").text()
    );
    let garbage = format!(
        "for size in 1 48 99999; do exec 3<>{socket}; head -c $size /dev/urandom >&3 || true; timeout 0.2 cat <&3 || true; done"
    );
    lab.run_as_another(&garbage).exits(0).prints("");
    let idlers = lab.start(&format!(
        "for i in $(seq 700); do exec {{fd}}<>{socket}; done; touch idle; {UNTIL_GO}"
    ));
    lab.until("test -e idle");
    lab.ok("hqt add t --wait -- true; hqt add t -- touch go");
    run.finish()
        .exits(0)
        .says("3 succeeded")
        .says_times("lost", 0);
    joined.finish().exits(0);
    idlers.finish();
}

#[test]
fn an_added_task_that_a_smaller_pool_cannot_hold_fails_and_blocks_no_other() {
    let lab = Lab::local();
    lab.write("t", UNTIL_GO);
    let run = lab.start("hqt run t --jobs=1 --pool db=4");
    lab.until_tasks("t", "running", 1);
    lab.ok("hqt add t --name=big --resource db=4 -- true; hqt add t --resource db=1 -- true");
    lab.run("hqt add t --name=big -- true")
        .exits(2)
        .says("`big` is already taken");
    lab.ok("hqt drain t; touch go");
    run.finish().exits(3);
    lab.run("hqt run t --pool db=2")
        .exits(1)
        .says("needs 4 of the pool `db`, which has 2")
        .says("2 succeeded");
}

/// Connects to the live run in `folder`, with its key.
fn connect(lab: &Lab, folder: &str) -> Connection {
    let run = RunDir::find(&lab.path(folder)).unwrap();
    let contact = summary::read(&run).unwrap().contact.unwrap();
    let address = SocketAddr::from_abstract_name(contact.socket).unwrap();
    let stream = within_network(lab, || UnixStream::connect_addr(&address));
    Connection::over(stream.unwrap().into(), &run.key().unwrap()).unwrap()
}

/// A sound request for one task that runs `command`.
fn addition(lab: &Lab, command: &str) -> Addition {
    let profile = Profile {
        cwd: path_bytes(&lab.path("")),
        need: Resources {
            cpus: 1,
            ..Resources::default()
        },
        ..Profile::default()
    };
    let spec = Spec {
        profile: profile.into(),
        ..Spec::default()
    };
    let group = Group {
        name: None,
        line_number: 1,
        spec: 0,
        lines: 1,
        after: Vec::new(),
        after_tasks: Vec::new(),
    };
    Addition {
        submission: Submission {
            specs: vec![spec],
            groups: vec![group],
            ..Submission::default()
        },
        lines: vec![Line {
            number: 1,
            command: Command::Shell(command.into()),
        }],
        wants_end: false,
        is_tied: false,
        must_fit: false,
    }
}

#[test]
fn a_malformed_addition_is_refused_and_later_tasks_keep_their_commands() {
    let lab = Lab::local();
    let run = lab.start("hqt run --open --dir=run");
    lab.ok("hqt wait run --ready; hqt add run -- echo first");

    let mut connection = connect(&lab, "run");
    let garbage = ToCoordinator::Request {
        version: VERSION.to_owned(),
        body: vec![0xff; 20].into(),
    };
    connection.send(&garbage).unwrap();
    let mut responses = std::iter::repeat_with(|| connection.receive::<Response>().unwrap());
    let answer = responses.find(|response| *response != Response::Heartbeat);
    let undecodable = Err(ApiError::Malformed(Malformation::Undecodable));
    assert_eq!(
        answer,
        Some(Response::Answer(RequestId::default(), undecodable))
    );

    let mut spare_line = addition(&lab, "echo wrong");
    spare_line.lines.push(spare_line.lines[0].clone());
    let mut missing_line = addition(&lab, "echo wrong");
    missing_line.submission.groups[0].lines = 2;
    let mut missing_spec = addition(&lab, "echo wrong");
    missing_spec.submission.groups[0].spec = 1;

    let mut client = Client::new(connect(&lab, "run"));
    for (malformed, how) in [
        (spare_line, Malformation::WrongLineCount),
        (missing_line, Malformation::WrongLineCount),
        (missing_spec, Malformation::MissingSpec),
    ] {
        match client.ask(Request::Add(malformed)) {
            Err(CallError::Refused(error)) => assert_eq!(error, ApiError::Malformed(how)),
            other => panic!("{other:?} is no refusal"),
        }
    }

    let sound = client.ask(Request::Add(addition(&lab, "echo second")));
    assert_eq!(sound.unwrap(), Reply::Added(TaskId(2)..TaskId(3)));
    lab.ok("hqt add run -- echo third; hqt close run")
        .prints("3\n");
    run.finish().exits(0).says("3 succeeded");
    lab.ok("hqt cat run").prints("first\nsecond\nthird\n");
}
