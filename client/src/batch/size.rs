//! Pure: no clock, file, variable, thread, socket or process.
//!
//! A job's size. Slurm counts by node, by job and by task, and a task of ours only by rank.

use std::time::Duration;

use bstr::ByteSlice;
use hqt_core::task::{Gpus, Resources};

use super::error::BatchError;
use super::options::text_of;
use crate::slurm::options::SlurmOptions;
use crate::slurm::shape::count_in;
use crate::taskfile::values::{self, ValueError};

#[derive(Debug, PartialEq)]
pub struct JobSize {
    pub ranks: u32,
    pub nodes: Option<u32>,
    pub each: Resources,
    /// Each rank has a node to itself.
    pub is_exclusive: bool,
}

fn read<T>(
    options: &SlurmOptions,
    name: &'static str,
    parse: fn(&str) -> Result<T, ValueError>,
) -> Result<Option<T>, BatchError> {
    let value = options.value(name).map(|text| parse(&text.to_str_lossy()));
    value
        .transpose()
        .map_err(|error| BatchError::Value(name, error))
}

/// Of a range, the least. One that starts at 1 leaves the number open.
fn nodes(text: &str) -> Result<Option<u32>, ValueError> {
    match text.split_once('-') {
        Some((least, most)) if least != most => {
            Ok(Some(values::width(least)?).filter(|&least| least > 1))
        }
        Some((only, _)) => values::width(only).map(Some),
        None => values::width(text).map(Some),
    }
}

fn gpus_on_each_node(options: &SlurmOptions) -> Result<u32, BatchError> {
    let mut count = options
        .value("gpus-per-node")
        .map_or(0, |list| count_in(&list.to_str_lossy()));
    for entry in text_of(options, "gres").split(',') {
        match entry
            .trim_start_matches("gres/")
            .trim_start_matches("gres:")
            .split(':')
            .next()
        {
            Some("gpu") => count = count.saturating_add(count_in(entry)),
            None | Some("" | "none") => {}
            Some(kind) => return Err(BatchError::Unsupported(format!("--gres={kind}"))),
        }
    }
    Ok(count)
}

fn share_of(gpus: u32, ranks: u32) -> Result<Gpus, BatchError> {
    if gpus > 1 && !gpus.is_multiple_of(ranks) && !ranks.is_multiple_of(gpus) {
        return Err(BatchError::UnevenGpus { gpus, ranks });
    }
    Ok(Gpus(Gpus::whole(gpus).0 / ranks))
}

impl JobSize {
    pub fn of(options: &SlurmOptions) -> Result<Self, BatchError> {
        let count = |name| read(options, name, values::width);
        let gpus_in = |name| {
            options
                .value(name)
                .map(|list| count_in(&list.to_str_lossy()))
        };
        let mut nodes = read(options, "nodes", nodes)?.flatten();
        let gpus_per_node = gpus_on_each_node(options)?;
        let all_gpus = gpus_in("gpus").unwrap_or(gpus_per_node.saturating_mul(nodes.unwrap_or(1)));

        let ranks = match (
            count("ntasks")?,
            count("ntasks-per-node")?,
            count("ntasks-per-gpu")?,
        ) {
            (Some(ranks), Some(on_each), _) => {
                nodes = nodes.or(Some(ranks.div_ceil(on_each)));
                ranks
            }
            (Some(ranks), None, _) => ranks,
            (None, Some(on_each), _) => on_each.saturating_mul(*nodes.get_or_insert(1)),
            (None, None, Some(for_each)) => for_each.saturating_mul(all_gpus.max(1)),
            (None, None, None) => nodes.unwrap_or(1),
        };
        let nodes = nodes.map(|nodes| nodes.min(ranks));
        let on_each_node = ranks.div_ceil(nodes.unwrap_or(1));

        let gpus = match (gpus_in("gpus-per-task"), gpus_in("gpus")) {
            (Some(each), _) => Gpus::whole(each),
            (None, Some(all)) => share_of(all, ranks)?,
            (None, None) => share_of(gpus_per_node, on_each_node)?,
        };
        let for_gpus = |each: u64| each.saturating_mul(gpus.0.into()) / u64::from(Gpus::ONE.0);
        let cpus_of_gpus = count("cpus-per-gpu")?
            .map(|each| u32::try_from(for_gpus(each.into())).unwrap_or(u32::MAX));
        let least_cpus = count("mincpus")?.unwrap_or(1).div_ceil(on_each_node);
        let cpus = count("cpus-per-task")?
            .or(cpus_of_gpus)
            .unwrap_or(1)
            .max(least_cpus);

        let last_memory = options
            .names()
            .filter(|name| name.starts_with("mem") && *name != "mem-bind")
            .last();
        let bytes = |name| read(options, name, values::memory).map(Option::unwrap_or_default);
        let memory = match last_memory {
            Some("mem-per-cpu") => bytes("mem-per-cpu")?.saturating_mul(cpus.into()),
            Some("mem-per-gpu") => for_gpus(bytes("mem-per-gpu")?),
            _ => bytes("mem")? / u64::from(on_each_node),
        };

        // `--exclusive=user` only keeps other users away.
        let is_exclusive = options.has("exclusive")
            && text_of(options, "exclusive").is_empty()
            && on_each_node == 1;
        Ok(Self {
            ranks,
            nodes,
            each: Resources { cpus, gpus, memory },
            is_exclusive,
        })
    }
}

/// Slurm rounds a limit up to whole minutes.
pub fn time_limit(options: &SlurmOptions) -> Result<Option<Duration>, BatchError> {
    let text = text_of(options, "time");
    if ["", "-1", "infinite", "unlimited"].contains(&text.to_lowercase().as_str()) {
        return Ok(None);
    }
    let time = values::slurm_time(&text).or_else(|| values::slurm_time(&format!("{text}:00")));
    let time = time.ok_or(BatchError::BadValue(
        "time",
        text.into(),
        "a time such as 30, 2:00:00 or 1-12",
    ))?;
    Ok(
        Some(Duration::from_secs(time.as_secs().next_multiple_of(60)))
            .filter(|limit| !limit.is_zero()),
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::slurm::options::tests::parse;

    #[test]
    fn what_is_asked_for_a_node_or_a_job_is_divided_among_its_ranks() {
        for (line, expected) in [
            ("-c4 --mem=307MB", "1 None 4 0 307"),
            ("-c4 --mem=9G --mem-per-cpu=100", "1 None 4 0 400"),
            (
                "-N2 --ntasks-per-node=4 --gres=gpu:a100:4 --mem=400",
                "8 Some(2) 1 1 100",
            ),
            ("-N1 -n4 --gpus=1 --cpus-per-gpu=8", "4 Some(1) 2 0.25 0"),
            (
                "-n6 --ntasks-per-node=4 --gpus-per-task=2 --mem-per-gpu=10",
                "6 Some(2) 1 2 20",
            ),
            ("--gpus=2 --ntasks-per-gpu=1", "2 None 1 1 0"),
            ("-N1-4 -n8", "8 None 1 0 0"),
            ("-N3 --mincpus=2", "3 Some(3) 2 0 0"),
        ] {
            let JobSize {
                ranks, nodes, each, ..
            } = JobSize::of(&parse(line).unwrap()).unwrap();
            assert_eq!(
                format!(
                    "{ranks} {nodes:?} {} {} {}",
                    each.cpus,
                    each.gpus,
                    each.memory >> 20
                ),
                expected,
                "{line}"
            );
        }
        for line in ["-n2 --gpus=3", "--gres=lscratch:10", "-c0", "--mem=lots"] {
            assert!(JobSize::of(&parse(line).unwrap()).is_err(), "{line}");
        }
    }

    #[test]
    fn a_time_limit_is_in_whole_minutes() {
        for (text, minutes) in [
            ("90", Some(90)),
            ("0:10", Some(1)),
            ("1-2", Some(1560)),
            ("0", None),
            ("UNLIMITED", None),
        ] {
            let limit = time_limit(&parse(&format!("-t {text}")).unwrap()).unwrap();
            assert_eq!(
                limit,
                minutes.map(|it: u64| Duration::from_secs(60 * it)),
                "{text}"
            );
        }
    }
}
