//! `/etc/flexcrypttab`: a line for each volume, as `NAME STORE [KEY_FILE [OPTIONS]]`.

use std::fmt;

/// The options that name a file which must be there first.
const FILE_OPTIONS: [&str; 4] = ["passphrase-file", "pin-file", "policy", "other-store"];
/// Options of `attach` that would keep the boot from going on, or make a volume where a disk is missing.
const FORBIDDEN: [&str; 10] = [
    "create",
    "foreground",
    "fork",
    "run",
    "pid-file",
    "name",
    "move-into",
    "help",
    "accept-rollback",
    "take-over",
];
const TAGS: [(&str, &str); 3] = [
    ("ID=", "/dev/disk/by-id/flexcrypt-"),
    ("PARTUUID=", "/dev/disk/by-partuuid/"),
    ("PARTLABEL=", "/dev/disk/by-partlabel/"),
];

/// One volume.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct BootLine {
    /// It appears as `/dev/flexcrypt/NAME`.
    pub name: String,
    /// A path or an NBD URI.
    pub store: String,
    /// For `flexcrypt attach`.
    pub flags: Vec<String>,
    /// The line as it was written.
    pub(crate) text: String,
    /// What it needs besides the store.
    pub(crate) files: Vec<String>,
    pub(crate) needs_tpm: bool,
    pub(crate) needs_network: bool,
    pub(crate) is_manual: bool,
    pub(crate) may_fail: bool,
    pub(crate) is_early: bool,
    /// How often a person may type a wrong passphrase.
    pub(crate) tries: u32,
}

/// A line that cannot be used.
#[derive(Clone, Debug, PartialEq)]
pub struct ParseError {
    number: usize,
    /// If the line gives one that no other has.
    pub(crate) name: Option<String>,
    /// The line has the word `initramfs` among its options.
    pub(crate) is_early: bool,
    problem: String,
}

/// The lines, each good or bad by itself.
pub struct BootTable(pub Vec<Result<BootLine, ParseError>>);

impl BootTable {
    /// Where it is.
    pub const PATH: &str = "/etc/flexcrypttab";

    /// `judge` gives what `attach` has against a line's flags, if anything.
    pub fn parse(text: &str, judge: impl Fn(&BootLine) -> Option<String>) -> Self {
        let (mut lines, mut names) = (Vec::new(), Vec::new());
        for (number, text) in (1..).zip(text.trim_start_matches('\u{feff}').lines()) {
            let fields: Vec<_> =
                text.split_whitespace().take_while(|it| !it.starts_with('#')).collect();
            let Some(&name) = fields.first() else { continue };
            let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte);
            let objection = if name.len() > 48
                || name.starts_with(['.', '-'])
                || !name.bytes().all(is_plain)
            {
                Some(
                    "a name has up to 48 letters, digits, `_`, `.` and `-`, and starts with neither of the last two",
                )
            } else {
                names.contains(&name).then_some("an earlier line has this name")
            };
            names.push(name);
            let line = match objection {
                Some(problem) => Err(problem.to_owned()),
                None => {
                    BootLine::parse(&fields).and_then(|line| judge(&line).map_or(Ok(line), Err))
                }
            };
            let name = objection.is_none().then(|| name.to_owned());
            let mut words = fields.iter().skip(2).flat_map(|field| field.split(','));
            let is_early = words.any(|word| word.eq_ignore_ascii_case("initramfs"));
            lines.push(line.map_err(|problem| ParseError { number, name, is_early, problem }));
        }
        Self(lines)
    }

    /// The line that has a name, if any has.
    pub fn find(&self, name: &str) -> Option<Result<&BootLine, &ParseError>> {
        self.0.iter().map(Result::as_ref).find(|line| match line {
            Ok(line) => line.name == name,
            Err(mistake) => mistake.name.as_deref() == Some(name),
        })
    }
}

/// As in fstab, `\040` is a space. `\054` is a comma, and `\134` a backslash.
fn unescape(field: &str) -> Result<String, String> {
    let text = field.replace(r"\040", " ").replace(r"\054", ",").replace(r"\134", r"\");
    match text.contains(|it: char| it.is_control() || it == char::REPLACEMENT_CHARACTER) {
        true => Err("it has a control character, or is not UTF-8".into()),
        false => Ok(text),
    }
}

fn absolute(what: &str, path: &str) -> Result<String, String> {
    let problem = || format!("{what} {path:?} must be a path that starts with /");
    path.starts_with('/').then(|| path.to_owned()).ok_or_else(problem)
}

impl BootLine {
    fn parse(fields: &[&str]) -> Result<Self, String> {
        if !(2..=4).contains(&fields.len()) {
            return Err(
                "a line is NAME STORE KEY_FILE OPTIONS, with no space inside a field".into()
            );
        }
        let mut line =
            Self { name: fields[0].into(), text: fields.join(" "), tries: 3, ..Self::default() };
        line.set_store(&unescape(fields[1])?)?;
        if let Some(key) =
            fields.get(2).filter(|it| !it.eq_ignore_ascii_case("none") && **it != "-")
        {
            let key = absolute("the key file, unless it is none,", &unescape(key)?)?;
            line.flags.push(format!("--key-file={key}"));
            line.files.push(key);
        }
        for option in fields.get(3).iter().flat_map(|it| it.split(',')).filter(|it| !it.is_empty())
        {
            line.add_option(&unescape(option)?)?;
        }
        if line.has_flag("--token") && !line.has_flag("--fingerprint") {
            return Err(
                "a token would open a stranger's volume too, so the line needs fingerprint=; \
                        `flexcrypt status --unlock` shows it"
                    .into(),
            );
        }
        Ok(line)
    }

    fn set_store(&mut self, store: &str) -> Result<(), String> {
        let tagged = TAGS.iter().find_map(|(tag, folder)| {
            let (start, value) = store.split_at_checked(tag.len())?;
            start.eq_ignore_ascii_case(tag).then_some((*tag, *folder, value.trim_matches('"')))
        });
        self.store = match tagged {
            Some(("ID=", _, id))
                if id.len() != 32 || !id.bytes().all(|it| it.is_ascii_hexdigit()) =>
            {
                return Err("an id is the 32 hex digits that `flexcrypt status` shows".into());
            }
            Some(("PARTLABEL=", folder, label)) => {
                // As udev names the link.
                let is_plain =
                    |it: char| !it.is_ascii() || it.is_alphanumeric() || "#+-.:=@_".contains(it);
                let encode =
                    |it| if is_plain(it) { it.into() } else { format!(r"\x{:02x}", it as u32) };
                format!("{folder}{}", label.chars().map(encode).collect::<String>())
            }
            Some((_, folder, id)) => format!("{folder}{}", id.to_ascii_lowercase()),
            None if store.contains("://") => store.to_owned(),
            None => {
                absolute("the store, unless it is ID=, PARTUUID=, PARTLABEL= or a URI,", store)?
            }
        };
        self.needs_network = store.contains("://") && !store.contains("+unix://");
        Ok(())
    }

    fn add_option(&mut self, option: &str) -> Result<(), String> {
        let (name, value) = option.split_once('=').map_or((option, None), |it| (it.0, Some(it.1)));
        let name = name.to_ascii_lowercase().replace('_', "-");
        match (&*name, value) {
            ("defaults" | "discard" | "auto" | "none" | "-", None) => {}
            ("noauto", None) => self.is_manual = true,
            ("nofail", None) => self.may_fail = true,
            ("initramfs", None) => self.is_early = true,
            ("-netdev", None) => self.needs_network = true,
            ("ro" | "readonly", None) => self.flags.push("--read-only".into()),
            ("tries", Some(count)) => {
                self.tries = count
                    .parse()
                    .ok()
                    .filter(|&it| it > 0)
                    .ok_or("tries= takes a number from 1 up")?;
            }
            ("tpm" | "tang" | "token", None) => {
                self.needs_tpm |= name == "tpm";
                self.needs_network |= name == "tang";
                if !self.has_flag("--token") {
                    self.flags.push("--token".into());
                }
            }
            (name, _) if name.starts_with("x-") => {}
            (name, _) if FORBIDDEN.contains(&name) => {
                return Err(format!("{name} cannot be used at boot"));
            }
            (name, None) => self.flags.push(format!("--{name}")),
            (name, Some(value)) => {
                self.needs_tpm |= name == "counter" && value.starts_with("tpm:device:");
                match (name, value.split_once(':')) {
                    ("counter", Some(("file", path))) => self.files.push(absolute(name, path)?),
                    ("counter", Some(("rpmb", target))) => {
                        self.files.push(absolute(name, target.split(',').next().unwrap_or(target))?)
                    }
                    _ if value.contains("://") => self.needs_network |= name == "other-store",
                    _ if FILE_OPTIONS.contains(&name) => self.files.push(absolute(name, value)?),
                    _ => {}
                }
                self.flags.push(format!("--{name}={value}"));
            }
        }
        Ok(())
    }

    pub(crate) fn has_flag(&self, flag: &str) -> bool {
        self.flags.iter().any(|it| it.split('=').next() == Some(flag))
    }

    /// The files and devices that must be there before it starts.
    pub(crate) fn paths(&self) -> impl Iterator<Item = &str> {
        self.files.iter().chain([&self.store]).map(String::as_str).filter(|it| it.starts_with('/'))
    }
}

impl fmt::Display for ParseError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}, line {}: {}", BootTable::PATH, self.number, self.problem)
    }
}
