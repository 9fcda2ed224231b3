//! `hqt rank`, which a launcher starts in place of a rank, and which has the node's executor start that.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStringExt;

use bstr::BString;
use clap::Parser;
use hqt_core::ids::TaskId;
use hqt_core::task::Attempt;
use hqt_executor::node;
use hqt_executor::srun::line::Line;
use hqt_executor::srun::messages::{Greeting, SrunId};
use hqt_executor::srun::places::Portion;
use hqt_executor::sys::descriptors::copy_of_inherited;

use super::error::SrunError;
use super::{executor, streams};

pub const COMMAND: &str = "rank";

/// All is in arguments, since srun's `--export` may withhold any variable.
#[derive(Parser)]
#[command(name = "hqt rank")]
pub struct Proxy {
    /// The task's $HQT_ALLOCATION
    pub allocation: String,
    pub task: TaskId,
    pub attempt: u32,
    /// Which of the task's sruns this is part of
    pub srun: u32,
    /// It is a task of a Slurm step
    #[arg(long)]
    pub step: bool,
    /// A rank that exits with a status other than 0 does not end the others
    #[arg(long)]
    pub may_save: bool,
    /// There is no launcher, and this one process stands for so many ranks
    #[arg(long)]
    pub all: Option<u32>,
    #[arg(long)]
    pub cpus: Option<u32>,
    #[arg(long)]
    pub gpus: Option<u32>,
    #[arg(last = true)]
    pub program: Vec<OsString>,
}

impl Proxy {
    /// Its arguments, after the path of `hqt`.
    pub fn words(self) -> Vec<BString> {
        let mut words = vec![
            COMMAND.to_owned(),
            self.allocation,
            self.task.to_string(),
            self.attempt.to_string(),
            self.srun.to_string(),
        ];
        if self.step {
            words.push("--step".to_owned());
        }
        if self.may_save {
            words.push("--may-save".to_owned());
        }
        for (name, value) in [("all", self.all), ("cpus", self.cpus), ("gpus", self.gpus)] {
            if let Some(value) = value {
                words.push(format!("--{name}={value}"));
            }
        }
        words.push("--".to_owned());
        let program = self.program.into_iter().map(|word| word.into_vec().into());
        words
            .into_iter()
            .map(BString::from)
            .chain(program)
            .collect()
    }

    fn start(&self, rank: u32, index_on_node: u32) -> Result<Line, SrunError> {
        let mut line = Line::to_executor(&self.allocation, &node::name())?;
        line.send(&Greeting::Rank {
            srun: SrunId {
                attempt: Attempt {
                    task: self.task,
                    number: self.attempt,
                },
                number: self.srun,
            },
            rank,
            index_on_node,
            portion: Portion {
                cpus: self.cpus,
                gpus: self.gpus,
            },
        })?;

        let mut variables: BTreeMap<OsString, OsString> = std::env::vars_os().collect();
        variables.insert("SLURM_PROCID".into(), rank.to_string().into());
        variables.insert("SLURM_LOCALID".into(), index_on_node.to_string().into());
        let words = self
            .program
            .iter()
            .map(|word| word.clone().into_vec().into());
        line.send(&executor::program(words.collect(), variables.into_iter())?)?;

        let mut descriptors = Vec::from(streams::own()?);
        if let Some(number) = number_in("PMI_FD") {
            descriptors.push(copy_of_inherited(number.cast_signed())?);
        }
        line.send_descriptors(&Vec::from_iter(descriptors.iter().map(AsFd::as_fd)))?;
        Ok(line)
    }
}

fn number_in(variable: &str) -> Option<u32> {
    std::env::var(variable).ok()?.parse().ok()
}

pub fn main(words: Vec<OsString>) -> Result<u8, SrunError> {
    let proxy = Proxy::parse_from(words);
    let signals = executor::take_signals()?;
    let mut lines = Vec::new();
    if let Some(count) = proxy.all {
        for rank in 0..count {
            lines.push(proxy.start(rank, rank)?);
        }
    } else if proxy.step {
        let numbers = number_in("SLURM_PROCID").zip(number_in("SLURM_LOCALID"));
        let (rank, index_on_node) = numbers.ok_or(SrunError::NoRank)?;
        lines.push(proxy.start(rank, index_on_node)?);
    } else {
        let rank = number_in("PMIX_RANK")
            .or(number_in("PMI_RANK"))
            .ok_or(SrunError::NoRank)?;
        lines.push(proxy.start(rank, rank)?);
    }
    executor::wait(lines.iter_mut().collect(), &signals, !proxy.may_save)
}
