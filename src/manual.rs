//! Man pages and shell completions, made from the command line's definition for the package.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap_complete::Shell;

#[derive(clap::Args)]
pub struct Args {
    directory: PathBuf,
}

pub fn main(Args { directory }: Args, command: clap::Command) -> Result<()> {
    // Completions would offer hidden subcommands too.
    let mut public = clap::Command::new("rocetap")
        .version(env!("CARGO_PKG_VERSION"))
        .about(command.get_about().cloned().unwrap_or_default())
        .subcommands(command.get_subcommands().filter(|subcommand| !subcommand.is_hide_set()).cloned());
    let mut write = || {
        fs::create_dir_all(&directory)?;
        clap_mangen::generate_to(public.clone(), &directory)?;
        [Shell::Bash, Shell::Zsh, Shell::Fish].into_iter().try_for_each(|shell| {
            clap_complete::generate_to(shell, &mut public, "rocetap", &directory).map(drop)
        })
    };
    write().with_context(|| format!("cannot write to {}", directory.display()))
}
