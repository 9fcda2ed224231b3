//! `hqt manuals`, with which packages get their manual pages and shell completions.

use std::io;
use std::path::{Path, PathBuf};

use clap_complete::Shell;

use super::error::{Exit, trying};

#[derive(clap::Args)]
pub struct Arguments {
    /// A folder like /usr/share
    share: PathBuf,
}

pub fn main(Arguments { share }: &Arguments, whole: &clap::Command) -> Exit {
    write_all(share, public_part(whole))
        .map_err(trying(format!("write under {}", share.display())))?;
    Ok(0)
}

/// The command without its hidden subcommands, which completions would offer.
fn public_part(whole: &clap::Command) -> clap::Command {
    let subcommands = whole.get_subcommands();
    let public = subcommands.filter(|command| !command.is_hide_set());
    clap::Command::new("hqt")
        .version(env!("CARGO_PKG_VERSION"))
        .about(whole.get_about().cloned().unwrap_or_default())
        .args(whole.get_arguments().cloned())
        .subcommands(public.cloned())
        .disable_help_subcommand(true)
}

fn write_all(share: &Path, mut hqt: clap::Command) -> io::Result<()> {
    let manuals = share.join("man/man1");
    std::fs::create_dir_all(&manuals)?;
    clap_mangen::generate_to(hqt.clone(), manuals)?;

    for (shell, folder) in [
        (Shell::Bash, "bash-completion/completions"),
        (Shell::Zsh, "zsh/site-functions"),
        (Shell::Fish, "fish/vendor_completions.d"),
    ] {
        let folder = share.join(folder);
        std::fs::create_dir_all(&folder)?;
        clap_complete::generate_to(shell, &mut hqt, "hqt", folder)?;
    }
    Ok(())
}
