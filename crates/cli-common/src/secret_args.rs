//! Where a command gets its secret: the terminal, a passphrase file or a key file.
//!
//! A secret is never an argument, and is read without the standard library's buffers, which nobody
//! wipes.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use flexcrypt::{Error, ErrorKind, Location, Needs, Result, Secret};
use zeroize::Zeroizing;

use crate::passphrase_file;
use crate::prompt::Terminal;

/// `--passphrase-file` and `--key-file`, to flatten into a command.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(about = None, long_about = None)]
#[group(multiple = false)]
pub struct SecretArgs {
    /// Take the passphrase from the first line of F (- is standard input)
    #[arg(long, value_name = "F")]
    passphrase_file: Option<PathBuf>,

    /// Take the exact bytes of F as the key, up to 8 MiB
    #[arg(long, value_name = "F")]
    key_file: Option<PathBuf>,
}

/// `--new-passphrase-file` and `--new-key-file`.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(about = None, long_about = None)]
#[group(multiple = false)]
pub struct NewSecretArgs {
    /// Take the new passphrase from the first line of F
    #[arg(long, value_name = "F")]
    new_passphrase_file: Option<PathBuf>,

    /// Take the exact bytes of F as the new key
    #[arg(long, value_name = "F")]
    new_key_file: Option<PathBuf>,
}

impl NewSecretArgs {
    /// Where the new secret comes from.
    pub fn source(&self) -> SecretArgs {
        let Self { new_passphrase_file, new_key_file } = self.clone();
        SecretArgs { passphrase_file: new_passphrase_file, key_file: new_key_file }
    }
}

/// The secrets of further key slots, for a rekey.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(about = None, long_about = None)]
pub struct KeptSecretArgs {
    /// Keep the slot of the passphrase or recovery key in F too; may be repeated
    #[arg(long, value_name = "F")]
    keep_passphrase_file: Vec<PathBuf>,

    /// Keep the slot of the key file F too; may be repeated
    #[arg(long, value_name = "F")]
    keep_key_file: Vec<PathBuf>,

    /// Ask at the terminal for N more passphrases or recovery keys to keep
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(..16))]
    keep_typed: Option<u8>,
}

impl KeptSecretArgs {
    /// Where each of them comes from.
    pub fn sources(&self) -> Vec<SecretArgs> {
        let passphrases = self.keep_passphrase_file.iter().cloned().map(|path| (Some(path), None));
        let keys = self.keep_key_file.iter().cloned().map(|path| (None, Some(path)));
        let typed = (0..self.keep_typed.unwrap_or(0)).map(|_| (None, None));
        let all = passphrases.chain(keys).chain(typed);
        all.map(|(passphrase_file, key_file)| SecretArgs { passphrase_file, key_file }).collect()
    }
}

impl SecretArgs {
    /// The secret of an existing volume.
    pub fn read(&self, volume: &Location) -> Result<Secret> {
        self.read_asking(&format!("Passphrase for {volume}: "))
    }

    /// The same, with another question for the terminal.
    pub fn read_asking(&self, question: &str) -> Result<Secret> {
        self.read_or(|terminal| terminal.ask(question))
    }

    /// Fails if standard input would have to give more than one of this secret and `others`.
    pub fn check_beside(&self, others: &[Self]) -> Result<()> {
        if others.iter().chain([self]).filter(|source| source.uses_stdin()).count() > 1 {
            let problem = "standard input can give only one secret; put the others in files";
            return Err(Error::new(ErrorKind::InvalidInput, problem));
        }
        Ok(())
    }

    /// The secret for a new volume. At a terminal it is asked for twice.
    pub fn read_new(&self, volume: &Location) -> Result<Secret> {
        self.read_or(|terminal| {
            let first = terminal.ask(&format!("New passphrase for {volume}: "))?;
            if first != terminal.ask("Repeat the passphrase: ")? {
                let problem = "the two passphrases differ, so nothing was changed; try again";
                return Err(Error::new(ErrorKind::InvalidInput, problem));
            }
            Ok(first)
        })
    }

    /// The file that holds the secret, if one was named.
    pub fn file(&self) -> Option<&Path> {
        self.passphrase_file.as_deref().or(self.key_file.as_deref())
    }

    /// That file, even if it comes in as standard input.
    pub fn needs(&self) -> Needs {
        let file = self.file().map(|at| if at == "-" { Path::new("/dev/stdin") } else { at });
        Needs::default().file("holds the volume's secret", file.filter(|file| !file.is_dir()))
    }

    /// Whether the secret comes from standard input, which then cannot carry data.
    pub fn uses_stdin(&self) -> bool {
        self.file().is_some_and(is_stdin)
    }

    fn read_or(&self, ask: impl FnOnce(Terminal) -> Result<Zeroizing<String>>) -> Result<Secret> {
        if let Some(path) = &self.key_file {
            return read_key(path);
        }
        let text = match &self.passphrase_file {
            None => ask(Terminal::open()?)?,
            Some(path) => match is_stdin(path).then(Terminal::on_stdin).flatten() {
                Some(terminal) => ask(terminal)?,
                None => read_passphrase(path)?,
            },
        };
        Secret::passphrase(&text)
    }
}

/// Whether `path` is `-`, or another name for standard input such as `/dev/stdin`.
pub fn is_stdin(path: &Path) -> bool {
    let inode = |found: rustix::fs::Stat| (found.st_dev, found.st_ino);
    let stdin = rustix::fs::fstat(io::stdin()).map(inode);
    path == "-" || stdin.is_ok() && stdin == rustix::fs::stat(path).map(inode)
}

fn read_passphrase(path: &Path) -> Result<Zeroizing<String>> {
    let action = format!("read a passphrase from {}", name(path));
    open(path).and_then(passphrase_file::first_line).map_err(|error| match error.kind() {
        io::ErrorKind::InvalidData => {
            Error::new(ErrorKind::InvalidInput, format!("cannot {action}: {error}"))
        }
        _ => Error::io(action, error),
    })
}

fn read_key(path: &Path) -> Result<Secret> {
    let action = format!("read a key from {}", name(path));
    // One byte over the limit shows that the file is too long. The buffer never has to grow.
    let mut bytes = Zeroizing::new(Vec::with_capacity(Secret::MAX_BYTES + 64));
    open(path)
        .and_then(|file| file.take(Secret::MAX_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| Error::io(&action, error))?;
    Secret::key(&bytes).map_err(|why| Error::new(why.kind(), format!("cannot {action}: {why}")))
}

fn open(path: &Path) -> io::Result<File> {
    if path == "-" {
        Ok(io::stdin().as_fd().try_clone_to_owned()?.into())
    } else {
        File::open(path)
    }
}

fn name(path: &Path) -> String {
    if path == "-" { "standard input".to_owned() } else { Location::from(path).to_string() }
}
