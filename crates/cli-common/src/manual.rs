//! Shell completions and man pages, made from a program's own argument definitions.

use std::fs;
use std::io::{self, Write};
use std::path::Path;

use clap::Command;
pub use clap_complete::Shell;
use clap_mangen::Man;
use flexcrypt::{Error, Result};

/// Prints the script with which `shell` completes `program`.
pub fn print_completions(mut program: Command, shell: Shell) -> Result<()> {
    // The generator panics if a write fails, so it gets one that cannot.
    let mut script = Vec::new();
    let name = program.get_name().to_owned();
    clap_complete::generate(shell, &mut program, name, &mut script);
    match io::stdout().write_all(&script).and_then(|()| io::stdout().flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result.map_err(|error| Error::io("write to standard output", error)),
    }
}

/// Writes a page for `program` and one for each subcommand, and makes `folder` if it is missing.
pub fn write_man_pages(program: Command, folder: &Path) -> Result<()> {
    let mut program = program.disable_help_subcommand(true);
    program.build();
    let source = format!("FlexCrypt {}", program.get_version().unwrap_or_default());
    fs::create_dir_all(folder)
        .and_then(|()| write_pages(&program, &source, folder))
        .map_err(|error| Error::io(format_args!("write man pages to {folder:?}"), error))
}

fn write_pages(command: &Command, source: &str, folder: &Path) -> io::Result<()> {
    // The generator's own synopsis shows options without their values.
    let usage = command.clone().render_usage().to_string();
    let page = Man::new(command.clone().override_usage(usage.replacen("Usage: ", "", 1)));
    // An empty date is left out of the title line, and the source would take its place.
    let page = page.date("\"\"").source(source).manual("FlexCrypt Manual");
    page.generate_to(folder)?;
    let mut shown = command.get_subcommands().filter(|command| !command.is_hide_set());
    shown.try_for_each(|command| write_pages(command, source, folder))
}
