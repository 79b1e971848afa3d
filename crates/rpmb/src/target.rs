//! The `rpmb:` counter scheme: from `DEVICE[,key=PATH][,block=N]` to a link, and on to a counter.

use std::path::{self, Path, PathBuf};
use std::sync::Arc;

use flexcrypt_core::{Counter, CounterLink, Error, ErrorKind, Result};

use crate::credential::{Credential, no_link};
use crate::{
    BlockCounter, COUNTER_BLOCKS, Device, Key, KeyState, RpmbClient, choose_block, key_state,
};

const SCHEME: &str = "rpmb:";

struct RpmbSpec<'a> {
    device: PathBuf,
    key: Option<&'a Path>,
    block: Option<u16>,
}

impl<'a> RpmbSpec<'a> {
    fn parse(text: &'a str) -> Result<Self> {
        let invalid = |problem: &str| {
            let message = format!("{problem}; write rpmb:DEVICE[,key=PATH][,block=N]");
            Error::new(ErrorKind::InvalidInput, message)
        };
        let mut parts = text.split(',');
        let device = parts.next().filter(|device| !device.is_empty());
        let device = device.ok_or_else(|| invalid("the counter names no device"))?;
        let device = path::absolute(device).map_err(|e| Error::io("find the current folder", e))?;
        let mut target = Self { device, key: None, block: None };
        for option in parts {
            match option.split_once('=') {
                Some(("key", path)) if target.key.is_none() && !path.is_empty() => {
                    target.key = Some(Path::new(path));
                }
                Some(("block", number)) if target.block.is_none() => {
                    let block = number.parse().ok().filter(|&block| block < COUNTER_BLOCKS);
                    let range = format!("the block must be from 0 to {}", COUNTER_BLOCKS - 1);
                    target.block = Some(block.ok_or_else(|| invalid(&range))?);
                }
                _ => return Err(invalid(&format!("{option:?} is unknown, empty or repeated"))),
            }
        }
        Ok(target)
    }

    fn address(&self) -> Result<String> {
        let device = self.device.to_str().ok_or_else(|| {
            Error::new(ErrorKind::InvalidInput, "the device's full path is not UTF-8; use another")
        })?;
        Ok(format!("{SCHEME}{device}"))
    }

    fn credential(&self) -> crate::Result<Credential> {
        let mut device = Device::open(&self.device)?;
        if key_state(&mut device, None)? == KeyState::Blank {
            return Err(crate::Error::NoKey);
        }
        let key = Key::load(self.key.unwrap_or(&device.default_key_path()))?;
        let cid = device.cid();
        let block = choose_block(&mut RpmbClient::new(device, Key::new(key.bytes())), self.block)?;
        Ok(Credential { key, block, cid })
    }
}

/// The address under which a volume remembers `target`: `rpmb:` and the device's absolute path.
/// It touches no device.
///
/// # Errors
/// If `target` is not `DEVICE[,key=PATH][,block=N]`.
pub fn address(target: &str) -> Result<String> {
    RpmbSpec::parse(target)?.address()
}

/// The whole spec of `target`, options included, with absolute paths. It touches no device.
///
/// # Errors
/// As [`address`], and if the key's full path cannot be written in a spec.
pub fn absolute(target: &str) -> Result<String> {
    let target = RpmbSpec::parse(target)?;
    let mut spec = target.address()?;
    if let Some(key) = target.key {
        let key = path::absolute(key).map_err(|e| Error::io("find the current folder", e))?;
        let key = key.to_str().filter(|key| !key.contains(',')).ok_or_else(|| {
            let problem = "the key's full path must be UTF-8 with no comma; use another";
            Error::new(ErrorKind::InvalidInput, problem)
        })?;
        spec += &format!(",key={key}");
    }
    spec.extend(target.block.map(|block| format!(",block={block}")));
    Ok(spec)
}

/// Finds the key and a block for a new counter at `target`. It writes nothing to the chip.
///
/// # Errors
/// If the chip is blank, expired or full, has another key, or other software filled the block.
pub fn link(target: &str) -> Result<CounterLink> {
    let target = RpmbSpec::parse(target)?;
    let credential = target.credential().map_err(|error| error.at(target.device.display()))?;
    Ok(CounterLink {
        address: target.address()?,
        credential: credential.to_bytes(),
        interval_seconds: 0,
    })
}

/// The counter behind a link that [`link`] made.
///
/// # Errors
/// If the link is of another kind or version, or the device cannot be opened.
pub fn connect(link: &CounterLink) -> Result<Arc<dyn Counter>> {
    let path = link.address.strip_prefix(SCHEME).ok_or_else(no_link)?;
    let Credential { key, block, cid } = Credential::from_bytes(&link.credential)?;
    let device = Device::find(Path::new(path), cid).map_err(|error| error.at(path))?;
    Ok(Arc::new(BlockCounter::new(RpmbClient::new(device, key), block, path)))
}
