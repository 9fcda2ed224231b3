//! Pure: no clock, file, variable, thread, socket or process.
//!
//! What becomes of each of sbatch's options. One that is in no list is refused.

use bstr::BString;

use super::error::BatchError;
use crate::slurm::options::SlurmOptions;

const OF_THE_JOB: &str = "array chdir comment cpus-per-gpu cpus-per-task dependency error exclusive export \
    gpus gpus-per-node gpus-per-task gres input job-name mem mem-per-cpu mem-per-gpu mincpus nice nodes ntasks \
    ntasks-per-gpu ntasks-per-node open-mode output parsable quiet signal time wait wrap";

/// They say where the job may run, and who pays or is told. The allocation has settled that.
const OF_THE_ALLOCATION: &str = "account clusters constraint exclude extra gres-flags hint mail-type \
    mail-user mcs-label network partition prefer qos reservation threads-per-core tmp wckey";

/// An array waits for these as a whole, so its allocation can.
const OF_AN_ARRAYS_ALLOCATION: &str = "begin deadline dependency hold job-name nodelist";

/// They tune placement, queueing or accounting, and leave the job's outcome as it is.
const WITHOUT_EFFECT: &str = "acctg-freq contiguous cores-per-socket cpu-freq distribution get-user-env \
    gpu-bind gpu-freq ignore-pbs kill-on-invalid-dep mem-bind no-kill no-requeue ntasks-per-core \
    ntasks-per-socket oversubscribe priority profile propagate requeue sockets-per-node spread-job switches \
    time-min use-min-nodes verbose wait-all-nodes";

/// With one of these, the command line says how large the allocation is.
const SIZES: &str = "exclusive gpus nodelist nodes ntasks ntasks-per-node";

fn is_among(list: &str, name: &str) -> bool {
    list.split(' ').any(|it| it == name)
}

pub fn check(options: &SlurmOptions) -> Result<(), BatchError> {
    let is_known = |name: &str| {
        [OF_THE_JOB, OF_THE_ALLOCATION, WITHOUT_EFFECT]
            .iter()
            .any(|list| is_among(list, name))
    };
    match options.names().find(|name| !is_known(name)) {
        Some("") => Err(BatchError::Unsupported(
            "an option whose letter sbatch does not have".to_owned(),
        )),
        Some(name) => Err(BatchError::Unsupported(format!("--{name}"))),
        None if options
            .value("input")
            .is_some_and(|file| file != "/dev/null") =>
        {
            Err(BatchError::Unsupported("--input".to_owned()))
        }
        None => Ok(()),
    }
}

/// Divides an array's options into those of its allocation, and those of each element.
pub fn divide(options: &SlurmOptions) -> (SlurmOptions, SlurmOptions) {
    let of_allocation = options
        .only(|name| is_among(OF_THE_ALLOCATION, name) || is_among(OF_AN_ARRAYS_ALLOCATION, name));
    let of_element =
        options.only(|name| name == "job-name" || !is_among(OF_AN_ARRAYS_ALLOCATION, name));
    (of_allocation, of_element)
}

pub fn has_size(options: &SlurmOptions) -> bool {
    options.names().any(|name| is_among(SIZES, name))
}

pub fn text_of(options: &SlurmOptions, name: &str) -> String {
    options
        .value(name)
        .map(BString::to_string)
        .unwrap_or_default()
}
