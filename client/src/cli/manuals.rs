//! `hqt manuals`, with which packages get their manual pages and shell completions.

use std::path::PathBuf;

use clap_complete::Shell;

use super::error::{Exit, trying};

#[derive(clap::Args)]
pub struct Arguments {
    /// A folder like /usr/share
    share: PathBuf,
}

pub fn main(Arguments { share }: &Arguments, all: &clap::Command) -> Exit {
    let public = all
        .get_subcommands()
        .filter(|command| !command.is_hide_set())
        .cloned();
    let mut hqt = clap::Command::new("hqt")
        .version(env!("CARGO_PKG_VERSION"))
        .about(all.get_about().cloned().unwrap_or_default())
        .subcommands(public)
        .disable_help_subcommand(true);
    let made = |name: &str| std::fs::create_dir_all(share.join(name)).map(|()| share.join(name));
    let mut write = || {
        clap_mangen::generate_to(hqt.clone(), made("man/man1")?)?;
        for (shell, folder) in [
            (Shell::Bash, "bash-completion/completions"),
            (Shell::Zsh, "zsh/site-functions"),
            (Shell::Fish, "fish/vendor_completions.d"),
        ] {
            clap_complete::generate_to(shell, &mut hqt, "hqt", made(folder)?)?;
        }
        Ok(0)
    };
    write().map_err(trying(format!("write under {}", share.display())))
}
