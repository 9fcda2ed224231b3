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

/// System calls of a running process that fail or hang, until `end` is called.
pub struct Injection {
    strace: Job,
    calls: String,
}

impl Injection {
    /// `fault` is in strace's words, such as `error=EIO`. The programs that the process starts are
    /// left alone.
    pub fn new(lab: &Lab, process: &str, calls: &str, fault: &str) -> Self {
        let mut strace = lab.start_as_root(&format!(
            "exec strace -f -b execve -e signal=none -e trace={calls} -e inject={calls}:{fault} \
                -p {process}"
        ));
        strace.until_it_says("attached");
        Self {
            strace,
            calls: calls.to_owned(),
        }
    }

    pub fn hang(lab: &Lab, process: &str, calls: &str) -> Self {
        Self::new(lab, process, calls, "delay_enter=1000s")
    }

    #[track_caller]
    pub fn until_it_strikes(&mut self) {
        self.strace.until_it_says(&format!("{}(", self.calls));
    }

    /// A call that hangs now goes through.
    pub fn end(self) {
        self.strace.signal(Signal::SIGKILL);
        self.strace.finish();
    }
}
