//! The Python package. `rigs/engines` installs the libraries that these tests use.

use hqt_tests::faults::cut_power;
use hqt_tests::{Cluster, Lab};

const PYTHON: &str = "PYTHONPATH=$HOME /var/tmp/hqt-test-engines/calls/bin/python";

fn with_package(lab: Lab) -> Lab {
    lab.bring("client/python/.");
    lab
}

fn pytest(file: &str) {
    with_package(Lab::local()).ok(&format!("{PYTHON} -m pytest -q --timeout=100 tests/{file}"));
}

#[test]
fn an_executor_meets_the_contract_of_concurrent_futures() {
    pytest("test_contract.py");
}

#[test]
fn a_call_is_a_task() {
    pytest("test_calls.py");
}

#[test]
fn scikit_learn_and_dask_give_the_serial_results_across_three_nodes() {
    let lab = with_package(Lab::slurm());
    lab.bring("examples/python/.");
    lab.ok(&format!("{PYTHON} search.py -N3 -n3"))
        .shows("best score 0.976; as in one process: True")
        .shows("sum 500002499997; as in one process: True");
    lab.ok("hqt list search.hq --json | grep -o '\"node\":\"n.\"' | sort -u | wc -l")
        .prints("3\n");
    lab.until("[ -z \"$(squeue -h)\" ]");
}

const HELD_CALLS: &str = r#"
import hq_tasks, os, time
def work(n):
    open("on-" + os.environ["HQT_NODE"], "w")
    while not os.path.exists("go"): time.sleep(0.02)
    return n
with hq_tasks.Executor(slurm="-N3 -n3", dir="run", run_options="--node-timeout=3s --grace=1s") as pool:
    print(sum(pool.map(work, range(100))))
"#;

#[test]
fn a_lost_node_loses_no_call() {
    let lab = with_package(Lab::slurm());
    lab.write("script.py", HELD_CALLS);
    let script = lab.start(&format!("{PYTHON} script.py"));
    lab.until("[ -e on-n1 -a -e on-n2 -a -e on-n3 ]");
    cut_power(&lab, "n2");
    lab.ok("touch go");
    script.finish().exits(0).prints("4950\n");
}

#[test]
fn resume_leaves_a_scripts_run_alone_and_says_to_run_the_script() {
    let lab = with_package(Lab::local());
    lab.write(
        "script.py",
        "import hq_tasks\nwith hq_tasks.Executor(dir='run') as pool:\n    pool.submit(abs, 1)\n",
    );
    lab.ok(&format!("{PYTHON} script.py; cp run/summary before"));
    lab.run("hqt resume run")
        .exits(2)
        .says("Run the script again");
    lab.ok("cmp before run/summary");
}

#[test]
fn a_killed_script_leaves_no_job_and_no_process() {
    let lab = with_package(Lab::slurm());
    lab.write("script.py", HELD_CALLS.replace("3s", "60s"));
    let script = lab.start(&format!("{PYTHON} script.py & echo $! >pid; wait"));
    lab.until("[ -e on-n1 -a -e on-n2 -a -e on-n3 ]");
    lab.ok("kill -9 $(cat pid)");
    script.finish();
    lab.until("[ -z \"$(squeue -h)\" ]");
    lab.until_no_process_is_left();
}

#[test]
fn a_full_disk_loses_no_call() {
    let lab = with_package(Lab::local());
    lab.root("mkdir small; mount -t tmpfs -o uid=65534,size=16M none small");
    lab.write("script.py", "import hq_tasks, random\ndef noise(n): return random.Random(n).randbytes(100_000)\n\
        with hq_tasks.Executor(dir='small/run') as pool:\n    print(list(pool.map(noise, range(400))) == list(map(noise, range(400))))\n");
    let mut script = lab.start(&format!("{PYTHON} script.py"));
    script.until_it_says("paused: no room");
    lab.root("mount -o remount,size=500M small");
    script.finish().exits(0).prints("True\n");
}

#[test]
fn a_worker_keeps_its_gpu_and_makes_way_for_another_task_there() {
    let lab = with_package(Lab::with(&Cluster {
        gpus: 2,
        ..Cluster::default()
    }));
    lab.write(
        "script.py",
        r#"
import hq_tasks, os, time
def place(_):
    time.sleep(0.1)
    return os.environ["CUDA_VISIBLE_DEVICES"], os.getpid()
with hq_tasks.Executor(slurm="-N1 -n2 --gpus=2") as pool:
    places = set(pool.options(gpus=1).map(place, range(20)))
    print(sorted(gpu for gpu, _ in places), repr(pool.submit(place, 0).result()[0]))
    pool.command(" && ".join(f"! kill -0 {pid}" for _, pid in places), gpus=2).result()
"#,
    );
    lab.ok(&format!("{PYTHON} script.py"))
        .prints("['0', '1'] ''\n");
}
