//! `flexcrypt rpmb`: looking at an eMMC chip's RPMB, and giving it its one key.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use flexcrypt::{Error, ErrorKind, Result};
use flexcrypt_rpmb::{
    self as rpmb, BlockContent, COUNTER_BLOCKS, Device, Key, KeyState, RpmbClient,
};
use serde_json::json;

use crate::common::{output, usage};

#[derive(clap::Subcommand)]
pub enum RpmbCommand {
    /// Show whose key the chip has, its write counter, and the volumes that use it
    Status {
        #[command(flatten)]
        chip: ChipArgs,

        /// Print one JSON object
        #[arg(long)]
        json: bool,
    },
    /// Make a key, store it on disk and program it into the chip; this cannot be undone
    ProgramKey {
        #[command(flatten)]
        chip: ChipArgs,

        /// Do not ask for confirmation
        #[arg(long)]
        yes: bool,
    },
}

#[derive(clap::Args)]
pub struct ChipArgs {
    /// The chip's RPMB, such as /dev/mmcblk0rpmb
    device: PathBuf,

    /// The file with the chip's key [default: /etc/flexcrypt/rpmb-CID.key]
    #[arg(long, value_name = "PATH")]
    key: Option<PathBuf>,
}

/// What a first look at a chip shows.
struct OpenChip {
    device: Device,
    key_path: PathBuf,
    key: Option<Key>,
    state: KeyState,
}

impl ChipArgs {
    fn open(&self) -> rpmb::Result<OpenChip> {
        let mut device = Device::open(&self.device)?;
        let key_path = self.key.clone().unwrap_or_else(|| device.default_key_path());
        let key = Key::load_if_present(&key_path)?;
        let state = rpmb::key_state(&mut device, key.as_ref())?;
        Ok(OpenChip { device, key_path, key, state })
    }

    fn failed(&self) -> impl Fn(rpmb::Error) -> Error {
        |error| error.at(self.device.display())
    }
}

pub fn run(command: &RpmbCommand) -> Result<()> {
    match command {
        RpmbCommand::Status { chip, json } => status(chip, *json),
        RpmbCommand::ProgramKey { chip, yes } => program_key(chip, *yes),
    }
}

fn status(args: &ChipArgs, json: bool) -> Result<()> {
    let OpenChip { device, key_path, key, state } = args.open().map_err(args.failed())?;
    let (cid, file) = (device.cid(), shown(&key_path));
    let (word, meaning) = match state {
        KeyState::Blank => ("none", "none; `flexcrypt rpmb program-key` sets one, for good".into()),
        KeyState::Ours(_) => ("ours", format!("the one in {file}")),
        KeyState::Foreign if key.is_some() => ("foreign", format!("not the one in {file}")),
        KeyState::Foreign => {
            ("unknown", format!("set, but there is no {file}; if you have it, give --key"))
        }
    };
    let mut lines = vec![format!("Chip:    {cid}"), format!("Key:     {meaning}")];
    let mut report = json!({
        "cid": cid.to_string(), "key": word, "key_file": key_path.to_string_lossy(),
        "writes": null, "expired": null, "blank_blocks": null, "foreign_blocks": null,
        "volumes": null,
    });
    if let (KeyState::Ours(counter), Some(key)) = (state, key) {
        let mut client = RpmbClient::new(device, key);
        let blocks = (0..COUNTER_BLOCKS).map(|block| Ok(BlockContent::of(&client.read(block)?)));
        let blocks = blocks.collect::<rpmb::Result<Vec<_>>>().map_err(args.failed())?;
        let count = |wanted| blocks.iter().filter(|&&content| content == wanted).count();
        let (blank, foreign) = (count(BlockContent::Blank), count(BlockContent::Foreign));
        let expiry = if counter.expired { "; expired, so read-only for good" } else { "" };
        lines.push(format!("Writes:  {} of {}{expiry}", counter.value, u32::MAX));
        lines.push(format!("Blocks:  {blank} blank, {foreign} filled by other software"));
        let mut volumes = Vec::new();
        for (block, content) in blocks.iter().enumerate() {
            let BlockContent::Counter(value) = content else { continue };
            let id = format!("{:032x}", u128::from_be_bytes(value.volume_id));
            lines.push(format!("Volume:  {id} in block {block}, at version {}", value.version));
            volumes.push(json!({ "block": block, "id": id, "commit": value.version }));
        }
        report["writes"] = counter.value.into();
        report["expired"] = counter.expired.into();
        report["blank_blocks"] = blank.into();
        report["foreign_blocks"] = foreign.into();
        report["volumes"] = volumes.into();
    }
    if json { output::print_json(&report) } else { output::print(&lines.join("\n")) }
}

fn program_key(args: &ChipArgs, yes: bool) -> Result<()> {
    let OpenChip { mut device, key_path, key, state } = args.open().map_err(args.failed())?;
    let file = shown(&key_path);
    match state {
        // "Blank" is not authenticated, and could be a lure to get a live key sent in the clear.
        KeyState::Blank if key.is_some() && args.key.is_none() => {
            let problem = format!(
                "the chip claims to be blank, yet {file} exists; if programming was interrupted, \
                 name that file with --key; if the chip has worked before, it is being \
                 impersonated, and going on would give the key away"
            );
            return Err(Error::new(ErrorKind::WouldOverwrite, problem));
        }
        KeyState::Blank if yes => {}
        KeyState::Blank => confirm(&shown(&args.device), &file)?,
        KeyState::Ours(_) => {
            return output::print(&format!("The chip already has the key in {file}"));
        }
        KeyState::Foreign => return Err(args.failed()(rpmb::Error::ForeignKey)),
    }
    rpmb::program_key(&mut device, &key_path).map_err(args.failed())?;
    output::print(&format!("The chip now has the key in {file}; keep a secret copy of that file"))
}

fn confirm(device: &str, file: &str) -> Result<()> {
    let refusal = |problem| Err(usage(problem));
    if !io::stdin().is_terminal() {
        return refusal(
            "programming the key cannot be undone; confirm on a terminal or give --yes",
        );
    }
    eprint!(
        "{device} takes one key in its life. It can never be changed or erased, and firmware\n\
         that wants this RPMB, such as OP-TEE, will be locked out. The key will be in\n\
         {file}\nType \"program\" to go on: "
    );
    let mut answer = String::new();
    io::stdin().read_line(&mut answer).map_err(|error| Error::io("read the answer", error))?;
    if answer.trim() == "program" { Ok(()) } else { refusal("not confirmed; nothing was changed") }
}

fn shown(path: &Path) -> String {
    path.to_string_lossy().escape_debug().to_string()
}
