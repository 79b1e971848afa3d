//! `flexcrypt switch`: Forward switching.

use flexcrypt::Result;
use flexcrypt_cli_common::format_size;
use flexcrypt_control::requests::{OnReadSetting, SwitchCipher};

use super::sweep::WorkArgs;
use crate::common::VolumeArgs;

#[derive(clap::Args)]
pub struct SwitchArgs {
    /// The cipher of new writes; see `flexcrypt ciphers`
    #[arg(long, value_name = "NAME")]
    cipher: String,

    /// Which read of old data has it converted
    #[arg(long, value_name = "WHEN", default_value = "first")]
    on_read: When,

    /// Have such a read convert the next N block groups too, up to 256
    #[arg(long, value_name = "N", default_value_t = 0)]
    ahead: u32,

    /// Convert all old data in the background; --wait implies it
    #[arg(long)]
    converge: bool,

    #[command(flatten)]
    work: WorkArgs,

    #[command(flatten)]
    volume: VolumeArgs,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum When {
    First,
    Second,
    Never,
}

pub fn run(args: &SwitchArgs) -> Result<()> {
    let request = SwitchCipher {
        cipher: args.cipher.clone(),
        on_read: match args.on_read {
            When::First => OnReadSetting::First,
            When::Second => OnReadSetting::Second,
            When::Never => OnReadSetting::Never,
        },
        ahead: args.ahead,
        converge: args.converge || args.work.wait,
    };
    args.work.start(&args.volume, request, |state| {
        let others = state.bytes_by_cipher.iter().filter(|(name, _)| **name != state.cipher);
        let rest = match others.map(|(_, bytes)| bytes).sum() {
            0 => String::new(),
            bytes => format!("; {} of data is under other ciphers", format_size(bytes)),
        };
        format!("New writes use {}{rest}", state.cipher)
    })
}
