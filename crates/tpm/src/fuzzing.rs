//! Plays arbitrary bytes to the client as a TPM's replies.

use std::io;

use zeroize::Zeroizing;

use crate::address::Address;
use crate::chip::Chip;
use crate::counter::TpmCounter;
use crate::index::{Index, Stage};
use crate::transport::Transport;
use crate::wire::Reader;

struct Script<'a>(Reader<'a>);

impl Transport for Script<'_> {
    fn exchange(&mut self, _: &[u8]) -> io::Result<Vec<u8>> {
        self.0.sized().map(<[u8]>::to_vec).map_err(|_| io::ErrorKind::UnexpectedEof.into())
    }
}

/// Whether any operation believes `replies`, each of which follows its 16-bit length.
pub fn believes(replies: &[u8]) -> bool {
    let index = || Index { handle: 0x0180_0000, auth: Zeroizing::new([1; 32]), tpm: [2; 32] };
    let address = Address::parse("device:/unused").expect("the address is valid");
    let counter = TpmCounter::new(address, index());
    let succeeds = |talk: &dyn Fn(&mut Chip) -> crate::fault::Outcome<()>| {
        let mut script = Script(Reader(replies));
        let mut chip = Chip::new(&mut script);
        talk(&mut chip).inspect_err(|fault| drop(chip.make_room(fault))).is_ok()
    };
    succeeds(&|chip| counter.read_once(chip).map(drop))
        || succeeds(&|chip| counter.swap_once(chip, None, None).map(drop))
        // Past the index's mark, which a fuzzer would hardly guess.
        || succeeds(&|chip| {
            let mut session = chip.start_session(None)?;
            index().read(chip, &mut session, Stage::Written).map(drop)
        })
}
