//! The troubles of a cluster, brought about inside a lab's own namespaces.
//!
//! A `process` is shell text that gives a process id, such as `$(cat n2)`.

use nix::sys::signal::Signal;

use crate::{Job, Lab};

/// How a connection fails.
#[derive(Clone, Copy, Debug)]
pub enum Cut {
    /// Every packet is lost, in both directions.
    Silent,
    /// The coordinator's end is reset, and the executor's learns nothing of that.
    ResetAtCoordinator,
}

/// Cuts the connection between an executor and its coordinator. Slurm's own connections stay.
pub fn cut_link(lab: &Lab, executor: &str, cut: Cut) {
    let verdict = match cut {
        Cut::Silent => "drop",
        Cut::ResetAtCoordinator => "reject with tcp reset",
    };
    // A reset comes from the executor's port too, and has to pass.
    lab.root(&format!(
        r#"port=$(ss -Htnp | grep "pid={executor}," | awk '{{ sub(/.*:/, "", $4); print $4 }}')
        nft "table inet lab {{ chain cut {{ type filter hook input priority 0;
            tcp sport $port tcp flags rst accept;
            tcp sport $port drop;
            tcp dport $port {verdict}; }}; }}""#
    ));
}

/// Ends all that runs on a node at one stroke, as a power cut would. Slurm does not know yet.
pub fn cut_power(lab: &Lab, node: &str) {
    let processes = lab.root(&format!(
        r#"jobs=$(grep -lzsx SLURMD_NODENAME={node} /proc/[0-9]*/environ | cut -d/ -f3 || true)
        parents=$(ps -o ppid= $jobs | tr -d ' ')
        stepds=$(pgrep -x slurmstepd | grep -Fx "$parents")
        echo $(cat $LAB/slurm/{node}.pid) $stepds $jobs"#
    ));
    kill_together(lab, &processes.text());
}

/// Kills the processes so that none gets to act on another's death.
pub fn kill_together(lab: &Lab, processes: &str) {
    lab.root(&format!(
        r#"all="{processes}"; kill -STOP $all || true; kill -KILL $all"#
    ));
}

/// What Slurm does by itself after `SlurmdTimeout`. The node is also drained, or the lab's Slurm
/// would take it back at once.
pub fn set_down(lab: &Lab, node: &str) {
    for state in ["DRAIN", "DOWN"] {
        lab.root(&format!(
            "scontrol update NodeName={node} State={state} Reason=test"
        ));
    }
}

pub fn stop_slurmctld(lab: &Lab) {
    lab.root("kill $(cat $LAB/slurm/slurmctld.pid)");
    lab.until("! pgrep -x slurmctld");
}

pub fn start_slurmctld(lab: &Lab) {
    lab.root("slurmctld");
    lab.until("squeue");
}

/// System calls of a running process that fail or hang, until `end` is called. The programs that
/// the process starts are left alone. A `fault` is in strace's words, such as `error=EIO`.
pub struct Injection {
    strace: Job,
}

/// The fault of a call that does not return.
pub const HANG: &str = "delay_enter=1000s";

impl Injection {
    pub fn in_syncs(lab: &Lab, process: &str, fault: &str) -> Self {
        Self::attach(lab, &format!("-p {process}"), "fdatasync", fault)
    }

    pub fn in_writes(lab: &Lab, process: &str, file: &str, fault: &str) -> Self {
        let target = format!("-p {process} -P $(realpath -e {file})");
        Self::attach(lab, &target, "write,writev,pwrite64", fault)
    }

    /// The executor's children make this call before they execute a task's program.
    pub fn in_chdir(lab: &Lab, process: &str, fault: &str) -> Self {
        Self::attach(lab, &format!("-p {process}"), "chdir", fault)
    }

    fn attach(lab: &Lab, target: &str, calls: &str, fault: &str) -> Self {
        let mut strace = lab.start_as_root(&format!(
            "exec strace -f -b execve -e signal=none -e {calls} -e inject={calls}:{fault} {target}"
        ));
        strace.until_it_says("attached");
        Self { strace }
    }

    #[track_caller]
    pub fn until_a_sync_begins(&mut self) {
        self.strace.until_it_says("fdatasync(");
    }

    /// A call that hangs now goes through.
    pub fn end(self) {
        self.strace.signal(Signal::SIGKILL);
        self.strace.finish();
    }

    /// As [`end`](Self::end), and returns how many syncs have begun.
    pub fn end_and_count_syncs(self) -> usize {
        self.strace.signal(Signal::SIGKILL);
        self.strace.finish().errors.matches("fdatasync(").count()
    }
}
