//! `sinfo`, which engines ask for the default partition and for the size of a node.

use std::ffi::OsString;
use std::io::{self, Write};

use clap::{ArgAction, Parser};
use hqt_core::rundir::summary::{self, NodeSummary};

use super::columns::Layout;
use super::error::{Exit, LookalikeError};
use super::run::{self, PARTITION};

const DEFAULT_FORMAT: &str = "%9P %.5a %.10l %.6D %.6t %N";

/// Shows the nodes of the run of hqt pack, as one partition
#[derive(Parser)]
#[command(name = "sinfo", disable_help_flag = true, infer_long_args = true)]
struct Arguments {
    #[arg(short = 'h', long)]
    noheader: bool,
    #[arg(short = 'o', long, default_value = DEFAULT_FORMAT)]
    format: String,
    /// This changes nothing
    #[arg(short, long)]
    all: bool,
    #[arg(long, action = ArgAction::Help)]
    help: (),
}

/// A field's heading, and its value.
fn field(letter: char, nodes: &[NodeSummary]) -> Option<(&'static str, String)> {
    let most = |amount: fn(&NodeSummary) -> u64| nodes.iter().map(amount).max().unwrap_or(0);
    let gpus = most(|node| node.capacity.gpus.devices().into());
    Some(match letter {
        'P' => ("PARTITION", format!("{PARTITION}*")),
        'R' => ("PARTITION", PARTITION.to_owned()),
        'a' => ("AVAIL", "up".to_owned()),
        'l' => ("TIMELIMIT", "infinite".to_owned()),
        'p' => ("PRIO_TIER", "1".to_owned()),
        'D' => ("NODES", nodes.len().to_string()),
        't' if nodes.iter().all(|node| node.running == 0) => ("STATE", "idle".to_owned()),
        't' => ("STATE", "mix".to_owned()),
        'N' => (
            "NODELIST",
            Vec::from_iter(nodes.iter().map(|node| node.name.as_str())).join(","),
        ),
        'c' => ("CPUS", most(|node| node.capacity.cpus.into()).to_string()),
        'm' => (
            "MEMORY",
            most(|node| node.capacity.memory >> 20).to_string(),
        ),
        'G' if gpus == 0 => ("GRES", "(null)".to_owned()),
        'G' => ("GRES", format!("gpu:{gpus}")),
        _ => return None,
    })
}

pub fn main(words: &[OsString]) -> Exit {
    let arguments = Arguments::try_parse_from(words)?;
    let mut nodes = summary::try_read(&run::folder()?)?
        .unwrap_or_default()
        .nodes;
    nodes.retain(|node| node.state == "up");
    let layout = Layout::of_letters(&arguments.format, |letter| field(letter, &nodes));
    let layout =
        layout.map_err(|field| LookalikeError::Unsupported(format!("the field {field}")))?;

    let mut output = io::stdout().lock();
    if !arguments.noheader {
        writeln!(
            output,
            "{}",
            layout.line(|(heading, _)| (*heading).to_owned())
        )?;
    }
    writeln!(output, "{}", layout.line(|(_, value)| value.clone()))?;
    Ok(0)
}
