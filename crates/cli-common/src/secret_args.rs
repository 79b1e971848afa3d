//! Where a command gets its secret: a token, a file, another program, or the terminal.
//!
//! A secret is never an argument, and is read without the standard library's buffers, which nobody
//! wipes.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use flexcrypt::backup::Backup;
use flexcrypt::{Error, ErrorKind, Header, Location, Needs, Result, Secret, Token};
use zeroize::Zeroizing;

use crate::prompt::Terminal;
use crate::{passphrase_command, passphrase_file};

/// The options that say where a secret comes from, to flatten into a command.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(about = None, long_about = None)]
pub struct SecretArgs {
    /// Take the passphrase from the first line of F (- is standard input)
    #[arg(long, value_name = "F", group = "secret")]
    passphrase_file: Option<PathBuf>,

    /// Take the passphrase from the first line that this shell command prints
    #[arg(long, value_name = "CMD", group = "secret")]
    passphrase_command: Option<OsString>,

    /// Take the exact bytes of F as the key, up to 8 MiB
    #[arg(long, value_name = "F", group = "secret")]
    key_file: Option<PathBuf>,

    /// First try the volume's TPM and Tang slots
    #[arg(long)]
    token: bool,

    /// Take the PIN of a TPM slot from the first line of F
    #[arg(long, value_name = "F")]
    pin_file: Option<PathBuf>,

    /// Refuse the volume unless it has this fingerprint, which `status` shows
    #[arg(long, value_name = "HEX", value_parser = parse_fingerprint)]
    fingerprint: Option<[u8; 32]>,

    /// Ask through this shell command, which gets the question as $1, and not at the terminal
    #[arg(long, hide = true)]
    ask_with: Option<OsString>,
}

fn parse_fingerprint(text: &str) -> Result<[u8; 32], String> {
    hex::FromHex::from_hex(text.trim())
        .map_err(|_| "expected the 64 hex digits that `flexcrypt status --unlock` shows".to_owned())
}

/// `--new-passphrase-file` and `--new-key-file`.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(about = None, long_about = None)]
#[group(multiple = false)]
pub struct NewSecretArgs {
    /// Take the new passphrase from the first line of F
    #[arg(long, value_name = "F")]
    new_passphrase_file: Option<PathBuf>,

    /// Take the new passphrase from the first line that this shell command prints
    #[arg(long, value_name = "CMD")]
    new_passphrase_command: Option<OsString>,

    /// Take the exact bytes of F as the new key
    #[arg(long, value_name = "F")]
    new_key_file: Option<PathBuf>,
}

impl NewSecretArgs {
    /// Where the new secret comes from.
    pub fn source(&self) -> SecretArgs {
        SecretArgs {
            passphrase_file: self.new_passphrase_file.clone(),
            passphrase_command: self.new_passphrase_command.clone(),
            key_file: self.new_key_file.clone(),
            ..SecretArgs::default()
        }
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
        let typed = SecretArgs::default;
        let passphrase =
            |path: &PathBuf| SecretArgs { passphrase_file: Some(path.clone()), ..typed() };
        let key = |path: &PathBuf| SecretArgs { key_file: Some(path.clone()), ..typed() };
        let files = self
            .keep_passphrase_file
            .iter()
            .map(passphrase)
            .chain(self.keep_key_file.iter().map(key));
        files.chain((0..self.keep_typed.unwrap_or(0)).map(|_| typed())).collect()
    }
}

impl SecretArgs {
    /// The secret of an existing volume.
    pub fn read(&self, volume: &Location) -> Result<Secret> {
        self.read_for(volume, || Header::read(volume))
    }

    /// The secret of one version in a repository.
    pub fn read_for_backup(&self, repository: &Location, backup: &Backup) -> Result<Secret> {
        self.read_for(repository, || backup.header())
    }

    pub(crate) fn read_for(
        &self,
        name: &Location,
        header: impl FnOnce() -> Result<Header>,
    ) -> Result<Secret> {
        let slots = if self.token { header()?.slots } else { Vec::new() };
        let tokens: Vec<_> =
            slots.into_iter().filter_map(|it| Some((it.number, it.token?))).collect();
        let has_tokens = !tokens.is_empty();
        let secret = match self.token_secrets(tokens, name).next() {
            Some(secret) => secret,
            None if self.token && !self.has_own_source() && !self.can_ask() => {
                let why = if has_tokens { "no token unlocks" } else { "there is no token for" };
                let problem = format!(
                    "{why} {name}, and there is no terminal to ask for the passphrase on; add --passphrase-file or --key-file"
                );
                return Err(Error::new(ErrorKind::WrongSecret, problem));
            }
            None => self.read_asking(&format!("Passphrase for {name}: "))?,
        };
        Ok(self.fingerprint.into_iter().fold(secret, Secret::insist_on_fingerprint))
    }

    /// Asks the token of each slot in turn, those without a PIN first, and warns of each that fails.
    pub fn token_secrets(
        &self,
        mut tokens: Vec<(usize, Token)>,
        name: &Location,
    ) -> impl Iterator<Item = Secret> {
        tokens.sort_by_key(|(_, token)| token.needs_pin());
        let ask = move |token: &Token| {
            let pin = token.needs_pin().then(|| self.read_pin(&format!("PIN for {name}: ")));
            token.secret(pin.transpose()?.as_ref())
        };
        tokens.into_iter().filter_map(move |(number, token)| {
            ask(&token).inspect_err(|error| tracing::warn!("key slot {number}: {error}")).ok()
        })
    }

    /// The passphrase or key, whatever the tokens, with this question for the terminal.
    pub fn read_asking(&self, question: &str) -> Result<Secret> {
        self.read_or(|ask| ask(question))
    }

    fn read_pin(&self, question: &str) -> Result<Secret> {
        match self.pin_file.is_some() || self.can_ask() {
            true => self.for_pin().read_asking(question),
            false => Err(Error::new(ErrorKind::WrongSecret, "it needs a PIN; give --pin-file")),
        }
    }

    /// The PIN for a new slot: that of `--pin-file`, or else one that is typed twice if `asks`.
    pub fn read_new_pin(&self, asks: bool) -> Result<Option<Secret>> {
        let wants = asks || self.pin_file.is_some();
        wants.then(|| self.for_pin().read_twice("New PIN: ", "PIN")).transpose()
    }

    fn for_pin(&self) -> Self {
        Self {
            passphrase_file: self.pin_file.clone(),
            ask_with: self.ask_with.clone(),
            ..Self::default()
        }
    }

    fn can_ask(&self) -> bool {
        self.ask_with.is_some() || Terminal::open().is_ok()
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
        if self.token || self.fingerprint.is_some() {
            let problem = "a new volume has no token or fingerprint yet; create it with a \
                           passphrase, then see `flexcrypt key add`";
            return Err(Error::new(ErrorKind::InvalidInput, problem));
        }
        self.read_twice(&format!("New passphrase for {volume}: "), "passphrase")
    }

    fn read_twice(&self, question: &str, noun: &str) -> Result<Secret> {
        self.read_or(|ask| {
            let first = ask(question)?;
            if first != ask(&format!("Repeat the {noun}: "))? {
                let problem = format!("the two {noun}s differ, so nothing was changed; try again");
                return Err(Error::new(ErrorKind::InvalidInput, problem));
            }
            Ok(first)
        })
    }

    /// Whether any of these options was given, so that the volume is meant to be unlocked.
    pub fn is_given(&self) -> bool {
        self.has_own_source() || self.token || self.fingerprint.is_some()
    }

    /// Whether a file or a command gives a secret.
    pub fn has_own_source(&self) -> bool {
        self.file().is_some() || self.passphrase_command.is_some()
    }

    /// Whether the tokens are to be tried.
    pub fn tries_tokens(&self) -> bool {
        self.token
    }

    /// The file that holds the secret, if one was named.
    pub fn file(&self) -> Option<&Path> {
        self.passphrase_file.as_deref().or(self.key_file.as_deref())
    }

    /// That file, even if it comes in as standard input.
    pub fn needs(&self) -> Needs {
        let file = self.file().map(|at| if at == "-" { Path::new("/dev/stdin") } else { at });
        let needs = Needs::default()
            .file("holds the volume's PIN", self.pin_file.as_deref().filter(|it| it.is_file()));
        needs.file("holds the volume's secret", file.filter(|file| !file.is_dir()))
    }

    /// Whether the secret comes from standard input, which then cannot carry data.
    pub fn uses_stdin(&self) -> bool {
        self.file().into_iter().chain(self.pin_file.as_deref()).any(is_stdin)
    }

    fn read_or(
        &self,
        converse: impl FnOnce(Ask<'_>) -> Result<Zeroizing<String>>,
    ) -> Result<Secret> {
        if let Some(path) = &self.key_file {
            return read_key(path);
        }
        let at = |terminal: Terminal| move |question: &str| terminal.ask(question);
        let text = match (&self.passphrase_file, &self.passphrase_command, &self.ask_with) {
            (Some(path), ..) => match is_stdin(path).then(Terminal::on_stdin).flatten() {
                Some(terminal) => converse(&at(terminal))?,
                None => read_passphrase(path)?,
            },
            (_, Some(command), _) => passphrase_command::run(command, "")?,
            (.., Some(agent)) => {
                converse(&|question| passphrase_command::run(agent, question.trim_end()))?
            }
            _ => converse(&at(Terminal::open()?))?,
        };
        Secret::passphrase(&text)
    }
}

/// Puts a question to a person.
type Ask<'a> = &'a dyn Fn(&str) -> Result<Zeroizing<String>>;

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
