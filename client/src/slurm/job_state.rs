//! Pure: no clock, file, variable, thread, socket or process.
//!
//! Reads what `scontrol --details show job` says of a job and its batch host.

use std::fmt;

use hqt_core::ids::JobId;

/// Where a job is in its life, as far as a process inside it needs to know.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Running,
    /// It is suspended, or is in a state that is not known here.
    Paused,
    /// It is ending because a signal has killed its batch script.
    ScriptKilled,
    /// It is ending at its time limit.
    OutOfTime,
    /// It is ending in any other way, as after `scancel` or a requeue.
    Ending,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BatchHost {
    /// srun made the allocation, and there is no batch script.
    None,
    InJob,
    /// Slurm has found the node down, and taken it out of the job.
    Removed,
}

/// How a job is named to Slurm's commands. Given the id of an array's element, they would find no
/// job, or act on the whole array.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JobName {
    Plain(JobId),
    Element { array: JobId, index: u32 },
}

impl fmt::Display for JobName {
    fn fmt(&self, text: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Plain(job) => write!(text, "{job}"),
            Self::Element { array, index } => write!(text, "{array}_{index}"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct JobState {
    pub name: JobName,
    pub phase: Phase,
    pub batch_host: BatchHost,
    pub may_requeue: bool,
}

impl JobState {
    /// `our_restarts` is how often the job had been requeued when this process was started in it.
    pub fn parse(listing: &str, job: JobId, our_restarts: u32) -> Option<Self> {
        // An array's own id brings a paragraph for each of its elements.
        let start = format!("JobId={job} ");
        let mut paragraphs = listing.split("\n\n");
        let paragraph = paragraphs.find(|paragraph| paragraph.starts_with(&start))?;
        // The first line ends with the user's name for the job, which could hold any text.
        let (first_line, description) = paragraph.split_once('\n')?;
        let (ids, _) = first_line.split_once("JobName=")?;
        let field = |name: &str| values(description, name).next();

        let restarts: u32 = field("Restarts=")?.parse().ok()?;
        let phase = if restarts > our_restarts {
            Phase::Ending
        } else {
            phase(field("JobState=")?, field("Reason=")?)
        };
        let batch_host = match field("BatchHost=") {
            Some(host) if field("BatchFlag=")? != "0" => find_batch_host(host, description)?,
            _ => BatchHost::None,
        };
        let name = match values(ids, "ArrayJobId=").next() {
            Some(array) => JobName::Element {
                array: array.parse().ok()?,
                index: values(ids, "ArrayTaskId=").next()?.parse().ok()?,
            },
            None => JobName::Plain(job),
        };
        Some(Self {
            name,
            phase,
            batch_host,
            may_requeue: field("Requeue=")? != "0",
        })
    }
}

/// The rest of each word that starts with `name`.
fn values<'a>(description: &'a str, name: &str) -> impl Iterator<Item = &'a str> {
    description
        .split_whitespace()
        .filter_map(move |word| word.strip_prefix(name))
}

/// While a job has processes left its state is COMPLETING, and only the reason tells why it ends.
fn phase(state: &str, reason: &str) -> Phase {
    match state {
        "RUNNING" => Phase::Running,
        "TIMEOUT" | "COMPLETING" if reason == "TimeLimit" => Phase::OutOfTime,
        // Slurm 22.05 gives the first reason for a signal, and 24.11 the second.
        "FAILED" | "COMPLETING"
            if reason == "JobLaunchFailure" || reason.starts_with("RaisedSignal") =>
        {
            Phase::ScriptKilled
        }
        "COMPLETING" | "COMPLETED" | "CANCELLED" | "FAILED" | "TIMEOUT" | "NODE_FAIL"
        | "PREEMPTED" | "OUT_OF_MEMORY" | "PENDING" => Phase::Ending,
        _ => Phase::Paused,
    }
}

/// The `Nodes=` lines of the details list all that the job holds. `NodeList=` would not do: in a
/// job that is ending, it lists only the nodes that still have processes.
fn find_batch_host(host: &str, description: &str) -> Option<BatchHost> {
    let mut nodes = Vec::new();
    for list in values(description, "Nodes=") {
        nodes.extend(hostlist_parser::parse(list).ok()?);
    }
    if nodes.is_empty() {
        None
    } else if nodes.iter().any(|node| node == host) {
        Some(BatchHost::InJob)
    } else {
        Some(BatchHost::Removed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HEALTHY: &str = "JobId=7 JobName=a JobState=FAILED Nodes=x
   JobState=RUNNING Reason=None Dependency=(null)
   Requeue=1 Restarts=2 BatchFlag=1 Reboot=0 ExitCode=0:0
   ReqNodeList=(null) ExcNodeList=(null)
   NodeList=g[09-11]
   BatchHost=g09
   NumNodes=3 NumCPUs=4 NumTasks=3 CPUs/Task=1 ReqB:S:C:T=0:0:*:*
     Nodes=g[09-10] CPU_IDs=0 Mem=500 GRES=
     Nodes=g11 CPU_IDs=0-1 Mem=1000 GRES=
   Comment=Requeue=0";

    fn changed(from: &str, to: &str) -> JobState {
        JobState::parse(&HEALTHY.replace(from, to), JobId(7), 2).unwrap()
    }

    #[test]
    fn a_healthy_job_is_read_whatever_its_name_and_comment() {
        let expected = JobState {
            name: JobName::Plain(JobId(7)),
            phase: Phase::Running,
            batch_host: BatchHost::InJob,
            may_requeue: true,
        };
        assert_eq!(JobState::parse(HEALTHY, JobId(7), 2), Some(expected));
        assert!(!changed("Requeue=1", "Requeue=0").may_requeue);
    }

    #[test]
    fn an_element_of_an_array_is_picked_out_and_named_by_its_index() {
        let element = |ids| HEALTHY.replace("JobId=7", ids);
        let other = element("JobId=70 ArrayJobId=7 ArrayTaskId=1").replace("RUNNING", "SUSPENDED");
        let ours = element("JobId=7 ArrayJobId=7 ArrayTaskId=2");
        let state = JobState::parse(&format!("{other}\n\n{ours}"), JobId(7), 2).unwrap();
        assert_eq!(state.phase, Phase::Running);
        assert_eq!(state.name.to_string(), "7_2");
    }

    #[test]
    fn the_batch_host_is_looked_for_in_the_details() {
        let batch_host = |from, to| changed(from, to).batch_host;
        assert_eq!(batch_host("g[09-10]", "g10"), BatchHost::Removed);
        assert_eq!(batch_host("g[09-11]", "g11"), BatchHost::InJob);
        assert_eq!(batch_host("BatchFlag=1", "BatchFlag=0"), BatchHost::None);
    }

    #[test]
    fn the_reason_tells_why_a_job_is_ending() {
        for (state, phase) in [
            ("SUSPENDED Reason=None", Phase::Paused),
            ("COMPLETING Reason=None", Phase::Ending),
            ("COMPLETING Reason=NonZeroExitCode", Phase::Ending),
            ("COMPLETING Reason=TimeLimit", Phase::OutOfTime),
            ("COMPLETING Reason=JobLaunchFailure", Phase::ScriptKilled),
            (
                "COMPLETING Reason=RaisedSignal:9(Killed)",
                Phase::ScriptKilled,
            ),
        ] {
            assert_eq!(changed("RUNNING Reason=None", state).phase, phase);
        }
        assert_eq!(changed("Restarts=2", "Restarts=3").phase, Phase::Ending);
    }

    #[test]
    fn a_list_of_nodes_that_is_not_understood_is_no_answer() {
        let listing = HEALTHY.replace("g[09-10]", "g[09-");
        assert_eq!(JobState::parse(&listing, JobId(7), 2), None);
    }

    #[test]
    fn a_description_that_is_cut_short_is_no_answer() {
        let (without_details, _) = HEALTHY.split_once("     Nodes=").unwrap();
        assert_eq!(JobState::parse(without_details, JobId(7), 2), None);
        assert_eq!(JobState::parse("", JobId(7), 0), None);
    }
}
