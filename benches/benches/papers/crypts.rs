//! Every cipher by itself. Both directions copy the batch in first, as opening needs that.

use std::hint::black_box;

use flexcrypt::ciphers;
use flexcrypt_benches::batch::{BATCH_BYTES, FlakeBuffer, KEY, crypt};

use crate::suite::Suite;

pub fn run(suite: &mut Suite) {
    for info in ciphers::all() {
        let batch = || FlakeBuffer::new(info.extra_bytes);
        suite.repeated(
            &format!("crypt/{}/seal", info.name),
            BATCH_BYTES as u64,
            |_| Ok((crypt(info.name)?, batch(), batch())),
            |(crypt, plain, work)| {
                work.copy_from(plain);
                crypt.seal(&KEY, black_box(&mut work.messages()));
                Ok(())
            },
        );
        suite.repeated(
            &format!("crypt/{}/open", info.name),
            BATCH_BYTES as u64,
            |_| {
                let (crypt, mut sealed) = (crypt(info.name)?, batch());
                let mut messages = sealed.messages();
                crypt.seal(&KEY, &mut messages);
                let tags = messages.map(|message| message.tag);
                Ok((crypt, sealed, tags, batch()))
            },
            |(crypt, sealed, tags, work)| {
                work.copy_from(sealed);
                let mut messages = work.messages();
                messages.iter_mut().zip(tags).for_each(|(message, tag)| message.tag = *tag);
                Ok(crypt
                    .open(&KEY, &mut messages)
                    .map_err(|_| "it does not decrypt what it encrypted")?)
            },
        );
    }
}
