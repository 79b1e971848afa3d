//! The options of `key add` and `key change` that enrol a TPM or a Tang server.

use std::io::{self, BufRead, IsTerminal, Write};

use flexcrypt::{Result, Secret, SecretKind, Token};
use flexcrypt_cli_common::SecretArgs;

use crate::common::usage;

const DEFAULT_PCRS: [u8; 1] = [7];

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("enrol").args(["tpm", "tang"]).conflicts_with_all(["NewSecretArgs", "kdf_time", "kdf_memory"]))]
pub struct TokenArgs {
    /// Seal a secret to this TPM, such as device:/dev/tpmrm0; --pin-file gives it a PIN
    #[arg(long, value_name = "TCTI")]
    tpm: Option<String>,

    /// The PCRs that must be as they are now, such as 0,7, or none [default: 7]
    #[arg(long, value_name = "LIST", requires = "tpm", value_parser = parse_pcrs)]
    pcrs: Option<PcrList>,

    /// Ask at the terminal for a PIN that the TPM will demand
    #[arg(long, requires = "tpm")]
    with_pin: bool,

    /// Bind a secret to this Tang server
    #[arg(long, value_name = "URL")]
    tang: Option<String>,

    /// What `tang-show-keys` prints on that server [default: show it, and ask]
    #[arg(long, value_name = "T", requires = "tang", allow_hyphen_values = true)]
    thumbprint: Option<String>,
}

#[derive(Clone)]
struct PcrList(Vec<u8>);

fn parse_pcrs(text: &str) -> Result<PcrList, String> {
    if text.trim().eq_ignore_ascii_case("none") {
        return Ok(PcrList(Vec::new()));
    }
    let numbers = text.split([',', '+']).map(|it| it.trim().parse().ok().filter(|&pcr| pcr < 24));
    let rule = "expected numbers from 0 to 23, such as 0,7, or none";
    numbers.collect::<Option<_>>().map(PcrList).ok_or(rule.into())
}

impl TokenArgs {
    pub fn kind(&self) -> Option<SecretKind> {
        self.tpm.as_ref().map(|_| SecretKind::Tpm).or(self.tang.as_ref().map(|_| SecretKind::Tang))
    }

    /// The slot that `key change` replaces unless it is told: the only one of this kind, or else
    /// the only one at this address.
    pub fn slot_to_replace(&self, slots: &[(usize, Token)]) -> Result<usize> {
        let mut alike: Vec<_> =
            slots.iter().filter(|slot| Some(slot.1.kind()) == self.kind()).collect();
        if alike.len() > 1 {
            alike.retain(|slot| self.names(&slot.1));
        }
        match alike[..] {
            [slot] => Ok(slot.0),
            _ => Err(usage("no one slot has this token; name one with --slot, or use `key add`")),
        }
    }

    fn names(&self, token: &Token) -> bool {
        let given = self.tpm.as_ref().or(self.tang.as_ref());
        given.is_some_and(|it| {
            it.trim_start_matches("tpm:").trim_end_matches('/') == token.address()
        })
    }

    /// What is not given is as in the token that this one replaces.
    pub fn enrol(&self, secret: &SecretArgs, old: Option<&Token>) -> Result<Secret> {
        let old = old.filter(|old| Some(old.kind()) == self.kind());
        let Some(url) = &self.tang else {
            let pcrs = self
                .pcrs
                .clone()
                .map(|it| it.0)
                .or(old.map(Token::pcrs))
                .unwrap_or(DEFAULT_PCRS.into());
            let pin = secret.read_new_pin(self.with_pin || old.is_some_and(Token::needs_pin))?;
            return Token::enrol_tpm(self.tpm.as_deref().unwrap_or_default(), &pcrs, pin.as_ref());
        };
        match (&self.thumbprint, old.filter(|old| self.names(old))) {
            (Some(thumbprint), _) => Token::enrol_tang(url, thumbprint),
            (None, Some(old)) => old.follow_rotation(),
            (None, None) => Token::enrol_tang(url, &confirmed_thumbprint(url)?),
        }
    }
}

fn confirmed_thumbprint(url: &str) -> Result<String> {
    let thumbprint = Token::tang_thumbprints(url)?.swap_remove(0);
    let mut answer = String::new();
    if io::stdin().is_terminal() {
        let _ = write!(io::stderr(), "Does `tang-show-keys` on {url} print {thumbprint}? [y/N] ");
        let _ = io::stdin().lock().read_line(&mut answer);
    }
    match answer.trim_start().starts_with(['y', 'Y']) {
        true => Ok(thumbprint),
        false => Err(usage(format!(
            "nothing vouches for {url}; if `tang-show-keys` there prints the same, add --thumbprint {thumbprint}"
        ))),
    }
}
