//! How fast this process seals flakes. As with `openssl speed -elapsed`, that is all the bytes over
//! all the time on the clock.

use std::hint::black_box;
use std::time::{Duration, Instant};

use aws_lc_rs::aead::{self, Aad, Algorithm, LessSafeKey, Nonce, UnboundKey};
use flexcrypt::Message;
use flexcrypt_benches::Result;
use flexcrypt_benches::batch::{BATCH_BYTES, FLAKE_BYTES, FLAKES, FlakeBuffer, KEY, crypt};
use flexcrypt_simd::{Kernel, Rounds};

pub const BARE_GCM: &str = "aws-lc-rs AES-256-GCM";
pub const BARE_CHACHA: &str = "aws-lc-rs ChaCha20-Poly1305";

const WARM_UP_TIME: Duration = Duration::from_millis(15);
const TIME: Duration = Duration::from_millis(80);

/// `name` is one of the two above, a kernel or a cipher.
pub fn bytes_per_second(name: &str) -> Result<f64> {
    match (name, Kernel::available().find(|kernel| kernel.name() == name)) {
        (BARE_GCM, _) => bare(&aead::AES_256_GCM),
        (BARE_CHACHA, _) => bare(&aead::CHACHA20_POLY1305),
        (_, Some(kernel)) => Ok(rate(0, |batch| seal_with(kernel, batch))),
        (_, None) => {
            let crypt = crypt(name)?;
            Ok(rate(crypt.extra_bytes(), |batch| crypt.seal(&KEY, batch)))
        }
    }
}

/// The library at its best, with the key set up once.
fn bare(algorithm: &'static Algorithm) -> Result<f64> {
    let key = LessSafeKey::new(UnboundKey::new(algorithm, &KEY).map_err(|_| "a bad key length")?);
    Ok(rate(0, |batch| {
        for message in batch {
            let nonce = Nonce::assume_unique_for_key(message.nonce);
            let tag = key.seal_in_place_separate_tag(nonce, Aad::empty(), message.data);
            message.tag.copy_from_slice(tag.expect("a flake is short").as_ref());
        }
    }))
}

/// ChaCha20-Poly1305 on a kernel, even on one that `chacha20` passes over for AWS-LC.
fn seal_with(kernel: Kernel, batch: &mut [Message; FLAKES]) {
    let (nonces, mut keys) = (batch.each_ref().map(|message| message.nonce), [[0; _]; FLAKES]);
    let lengths = [0, FLAKE_BYTES as u64].map(u64::to_le_bytes);
    kernel.one_time_keys(Rounds::Twenty, &KEY, &nonces, &mut keys);
    for (message, key) in batch.iter_mut().zip(&keys) {
        kernel.xor(Rounds::Twenty, &KEY, &message.nonce, message.data);
        message.tag = kernel.poly1305(key, &[message.data, lengths.as_flattened()]);
    }
}

fn rate(extra_bytes: usize, seal: impl Fn(&mut [Message; FLAKES])) -> f64 {
    let mut batch = FlakeBuffer::new(extra_bytes);
    let mut messages = batch.messages();
    let mut run = |time| {
        let (start, mut batches) = (Instant::now(), 0.0);
        while batches == 0.0 || start.elapsed() < time {
            seal(black_box(&mut messages));
            batches += 1.0;
        }
        batches * BATCH_BYTES as f64 / start.elapsed().as_secs_f64()
    };
    run(WARM_UP_TIME);
    run(TIME)
}
