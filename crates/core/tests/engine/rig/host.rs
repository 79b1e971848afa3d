//! A host with seeded randomness, whose crypts report a key and nonce that seal twice.
//!
//! One host outlives every crash, restore and clone of a run, as the laws of chance do.

use std::collections::HashSet;
use std::sync::Arc;

use flexcrypt_core::{
    BlockDevice, Counter, CounterLink, Crypt, Forged, Host, KEY_BYTES, Message, NONCE_BYTES,
    Result, WideBlock,
};
use parking_lot::Mutex;

use super::{Rng, STORES, SimCounters, SimDevice, Verdict};

/// A crypt that stores 24 extra bytes per flake and cannot open a flake without them.
pub const EXTRA_CRYPT: &str = "test-extra";

#[derive(Default)]
struct Monitor {
    sealed: HashSet<([u8; KEY_BYTES], [u8; NONCE_BYTES])>,
    repeats: u64,
    transcript: Option<Vec<Sealed>>,
}

/// One message, as a crypt saw it.
pub struct Sealed {
    pub crypt: String,
    pub key: [u8; KEY_BYTES],
    pub plaintext: Vec<u8>,
    pub ciphertext: Vec<u8>,
}

#[derive(Clone)]
pub struct SimHost {
    device: Option<Arc<SimDevice>>,
    pub counters: SimCounters,
    rng: Arc<Mutex<Rng>>,
    monitor: Arc<Mutex<Monitor>>,
}

impl SimHost {
    pub fn new(counters: SimCounters, rng: Rng) -> Arc<Self> {
        let rng = Arc::new(Mutex::new(rng));
        Arc::new(Self { device: None, counters, rng, monitor: Arc::default() })
    }

    /// A host with the same generator and monitor.
    pub fn with_counters(&self, counters: SimCounters) -> Arc<Self> {
        Arc::new(Self { counters, ..self.clone() })
    }

    /// The same host, which finds a volume's other store on `device`.
    pub fn on(&self, device: &Arc<SimDevice>) -> Arc<Self> {
        Arc::new(Self { device: Some(device.clone()), ..self.clone() })
    }

    /// Restarts the generator, which breaks the contract of `Host` if `rng` was used before.
    pub fn reseed(&self, rng: Rng) {
        *self.rng.lock() = rng;
    }

    /// Gives what was sealed since the last call. Nothing is kept before the first.
    pub fn take_transcript(&self) -> Vec<Sealed> {
        self.monitor.lock().transcript.replace(Vec::new()).unwrap_or_default()
    }

    pub fn check_nonces(&self) -> Verdict {
        match self.monitor.lock().repeats {
            0 => Ok(()),
            repeats => Err(format!("a key and nonce sealed twice, {repeats} times")),
        }
    }
}

impl Host for SimHost {
    fn fill_random(&self, bytes: &mut [u8]) -> Result<()> {
        self.rng.lock().fill(bytes);
        Ok(())
    }

    fn counter(&self, link: &CounterLink) -> Result<Arc<dyn Counter>> {
        Ok(self.counters.connect(link))
    }

    fn store(&self, address: &str, _: &str, _: bool) -> Result<Arc<dyn BlockDevice>> {
        let number = STORES.iter().position(|known| *known == address).unwrap();
        Ok(self.device.as_ref().unwrap().store(number))
    }

    fn crypt(&self, name: &str) -> Option<Arc<dyn Crypt>> {
        let inner = match name {
            EXTRA_CRYPT => Arc::new(WithExtra(flexcrypt_ciphers::by_name("aes256-gcm")?)),
            _ => flexcrypt_ciphers::by_name(name)?,
        };
        Some(Arc::new(Monitored { inner, monitor: self.monitor.clone() }))
    }
}

struct Monitored {
    inner: Arc<dyn Crypt>,
    monitor: Arc<Mutex<Monitor>>,
}

impl Monitored {
    fn note(&self, key: &[u8; KEY_BYTES], batch: &[Message<'_>]) {
        for message in batch {
            assert!(message.data.len() >= 16 && message.data.len().is_multiple_of(16));
            assert_eq!(message.extra.len(), self.extra_bytes());
            let mut monitor = self.monitor.lock();
            monitor.repeats += u64::from(!monitor.sealed.insert((*key, message.nonce)));
        }
    }
}

impl WideBlock for Monitored {
    fn encipher(&self, key: &[u8; KEY_BYTES], batch: &mut [Message<'_>]) {
        self.note(key, batch);
        self.inner.wide_block().unwrap().encipher(key, batch);
    }

    fn decipher(&self, key: &[u8; KEY_BYTES], batch: &mut [Message<'_>]) {
        self.inner.wide_block().unwrap().decipher(key, batch);
    }
}

impl Crypt for Monitored {
    fn wide_block(&self) -> Option<&dyn WideBlock> {
        self.inner.wide_block().and(Some(self))
    }

    fn name(&self) -> &str {
        self.inner.name()
    }

    fn extra_bytes(&self) -> usize {
        self.inner.extra_bytes()
    }

    fn seal(&self, key: &[u8; KEY_BYTES], batch: &mut [Message<'_>]) {
        self.note(key, batch);
        if self.monitor.lock().transcript.is_none() {
            return self.inner.seal(key, batch);
        }
        let plaintexts: Vec<_> = batch.iter().map(|message| message.data.to_vec()).collect();
        self.inner.seal(key, batch);
        let sealed = batch.iter().zip(plaintexts).map(|(message, plaintext)| Sealed {
            crypt: self.name().to_owned(),
            key: *key,
            plaintext,
            ciphertext: message.data.to_vec(),
        });
        self.monitor.lock().transcript.get_or_insert_default().extend(sealed);
    }

    fn open(&self, key: &[u8; KEY_BYTES], batch: &mut [Message<'_>]) -> Result<(), Forged> {
        // A refused batch holds nothing of use, whatever the real crypt happens to leave in it.
        let spoil = |message: &mut Message<'_>| message.data.fill(0xbd);
        self.inner.open(key, batch).inspect_err(|_| batch.iter_mut().for_each(spoil))
    }
}

/// Keeps a copy of the tag and the nonce in the extra bytes, and insists on finding it there.
struct WithExtra(Arc<dyn Crypt>);

fn extra_of(message: &Message<'_>) -> Vec<u8> {
    [&message.tag[..], &message.nonce[..8]].concat()
}

impl Crypt for WithExtra {
    fn name(&self) -> &str {
        EXTRA_CRYPT
    }

    fn extra_bytes(&self) -> usize {
        24
    }

    fn seal(&self, key: &[u8; KEY_BYTES], batch: &mut [Message<'_>]) {
        for message in batch {
            let mut plain = [Message::new(message.nonce, message.data, &mut [])];
            self.0.seal(key, &mut plain);
            message.tag = plain[0].tag;
            message.extra.copy_from_slice(&extra_of(message));
        }
    }

    fn open(&self, key: &[u8; KEY_BYTES], batch: &mut [Message<'_>]) -> Result<(), Forged> {
        batch.iter_mut().try_for_each(|message| {
            if *message.extra != extra_of(message) {
                return Err(Forged);
            }
            let plain = Message::new(message.nonce, message.data, &mut []).with_tag(message.tag);
            self.0.open(key, &mut [plain])
        })
    }
}
