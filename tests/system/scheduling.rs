//! No CPU idles beside a task that could use it.

use hqt_tests::Lab;
use serde_json::json;

use crate::UNTIL_GO;

/// A line of JSON for each number of mebibytes, so that every task has a size of its own.
fn tasks_of_sizes(command: &str, mebibytes: std::ops::Range<u64>) -> String {
    let line = |size| format!("{}\n", json!({"cmd": command, "mem": format!("{size}M")}));
    mebibytes.map(line).collect()
}

#[test]
fn hundreds_of_tasks_that_fit_no_node_keep_none_back_that_do() {
    let lab = Lab::local();
    let oversized = tasks_of_sizes("true", 90_000_000..90_000_200);
    lab.write("t.jsonl", oversized + &tasks_of_sizes("true", 100..150));

    lab.run("hqt run t.jsonl")
        .exits(1)
        .says("50 succeeded, 200 failed")
        .says("needs 90000000M of memory; the largest node has");
    lab.run("hqt run t.jsonl").exits(1).says("50 kept");
}

#[test]
fn a_task_that_waits_for_a_licence_behind_hundreds_of_others_keeps_no_cpu_idle() {
    let lab = Lab::local();
    let mut file = format!("#HQ --resource db=1\n{UNTIL_GO}\n");
    for size in 100..300 {
        file += &format!("#HQ --resource db=1 --mem={size}M\ntrue\n");
    }
    lab.write("t", file + "#HQ --name=last\ntouch go\n");
    lab.ok("hqt run t --pool db=1").says("202 succeeded");
}
