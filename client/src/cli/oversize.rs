//! Finds the tasks that are larger than the job that is about to be queued, before the wait for it.

use hqt_core::size::Size;
use hqt_core::task::{Gpus, Mebibytes};
use hqt_core::workload::group::{Spec, Submission};

use crate::slurm::shape::Ceiling;
use crate::taskfile::diagnostic::Diagnostic;
use crate::view::console::tell;
use crate::view::words;

/// Refuses a file of which no task fits. If only some do not, the first of them is named.
pub fn check(submission: &Submission, ceiling: &Ceiling) -> Result<(), Diagnostic> {
    let mut first = None;
    let mut does_any_fit = false;
    for group in &submission.groups {
        match excess(&submission.specs[group.spec as usize], ceiling) {
            Some(excess) => first = first.or(Some((group.line_number, excess))),
            None => does_any_fit = true,
        }
    }
    let Some((line, excess)) = first else {
        warn_of_memory(submission, ceiling);
        return Ok(());
    };

    let at_line = |text| Diagnostic::new(&submission.source.to_string(), text).on_line(line);
    if !does_any_fit {
        return Err(at_line(format!(
            "no task can run. These need {excess}. Ask Slurm for more, or make the tasks smaller"
        )));
    }
    tell(at_line(format!(
        "these tasks will fail: they need {excess}"
    )));
    Ok(())
}

/// This is no refusal, since only Slurm knows how many CPUs and GPUs the job will get.
fn warn_of_memory(submission: &Submission, ceiling: &Ceiling) {
    let Some(likely) = ceiling.likely_memory else {
        return;
    };
    for group in &submission.groups {
        let needed = submission.specs[group.spec as usize].profile.need.memory;
        if needed > likely {
            let text = format!(
                "these tasks need {} of memory, and Slurm's options come to {} on a node. They \
                 will fail, unless Slurm gives the job more",
                Mebibytes(needed),
                Mebibytes(likely)
            );
            let source = submission.source.to_string();
            return tell(Diagnostic::new(&source, text).on_line(group.line_number));
        }
    }
}

fn excess_of_ranks(size: Size, ceiling: &Ceiling) -> Option<String> {
    let ranks = size.shape.ranks?;
    let nodes = size.shape.nodes.or(size.shape.takes_all.and(Some(ranks)));
    if let Some((needed, most)) = nodes
        .zip(ceiling.nodes)
        .filter(|(needed, most)| needed > most)
    {
        return Some(format!(
            "{needed} nodes, and Slurm's options give at most {most}"
        ));
    }
    let on_all_nodes = ceiling
        .cpus
        .zip(ceiling.nodes)
        .map(|(each, nodes)| each.saturating_mul(nodes));
    let most = ceiling.total_cpus.or(on_all_nodes)?;
    let needed = size.total().cpus;
    (needed > most).then(|| {
        format!("{needed} CPUs for {ranks} ranks, and Slurm's options give at most {most}")
    })
}

fn excess(spec: &Spec, ceiling: &Ceiling) -> Option<String> {
    let need = spec.profile.need;
    if let Some(excess) = excess_of_ranks(spec.smallest_size(), ceiling) {
        return Some(excess);
    }
    let (needed, most) = if let Some(most) = ceiling.cpus.filter(|&most| need.cpus > most) {
        (format!("{} CPUs", need.cpus), most.to_string())
    } else if let Some(most) = ceiling.gpus.filter(|&most| need.gpus > Gpus::whole(most)) {
        (format!("{} GPUs", need.gpus), most.to_string())
    } else if let Some(most) = ceiling.memory.filter(|&most| need.memory > most) {
        let needed = format!("{} of memory", Mebibytes(need.memory));
        (needed, Mebibytes(most).to_string())
    } else {
        let needed = spec.time_needed()?;
        let most = ceiling.time.filter(|&most| needed > most)?;
        (
            format!(
                "{} of time (--time-request or --warn)",
                words::duration(needed)
            ),
            words::duration(most),
        )
    };
    Some(format!(
        "{needed}, and Slurm's options give a node at most {most}"
    ))
}
