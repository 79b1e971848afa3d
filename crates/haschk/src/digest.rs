//! A file's SHA-256, and the names that HASCHK makes of it.

use std::io::{self, Read, Write};
use std::str::FromStr;
use std::sync::{LazyLock, mpsc};
use std::{fmt, thread};

use aws_lc_rs::digest::{Context, SHA256};
use data_encoding::{Encoding, Specification};

use crate::Error;

const CHUNK_BYTES: usize = 256 << 10;
const CHUNKS: usize = 8;

static CROCKFORD: LazyLock<Encoding> = LazyLock::new(|| {
    let symbols = "0123456789ABCDEFGHJKMNPQRSTVWXYZ".into();
    Specification { symbols, ..Specification::new() }.encoding().expect("it has 32 symbols")
});

/// The SHA-256 of a file. As text it is 64 hex digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Digest(pub [u8; 32]);

impl Digest {
    /// Of all that `source` gives.
    pub fn of(source: impl Read) -> io::Result<Self> {
        Self::of_copy(source, io::sink())
    }

    /// The same while it is copied to `target`. A second thread hashes, in 2 MiB of buffers.
    pub fn of_copy(mut source: impl Read, mut target: impl Write) -> io::Result<Self> {
        let ((give, full), (give_back, empty)) =
            (mpsc::channel::<(Vec<u8>, usize)>(), mpsc::channel());
        (0..CHUNKS).for_each(|_| _ = give_back.send(vec![0; CHUNK_BYTES]));
        let hasher = thread::Builder::new().spawn(move || {
            let mut context = Context::new(&SHA256);
            for (chunk, length) in full {
                context.update(&chunk[..length]);
                let _ = give_back.send(chunk);
            }
            context.finish()
        })?;
        for mut chunk in empty {
            let length = loop {
                match source.read(&mut chunk) {
                    Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                    outcome => break outcome?,
                }
            };
            if length == 0 {
                break;
            }
            target.write_all(&chunk[..length])?;
            let _ = give.send((chunk, length));
        }
        drop(give);
        let digest = hasher.join().expect("hashing cannot panic");
        Ok(Self(digest.as_ref().try_into().expect("SHA-256 gives 32 bytes")))
    }

    /// Such as `urn:hash:x:sha256:Q9W1…`.
    pub fn urn(&self) -> String {
        format!("urn:hash:x:sha256:{}", CROCKFORD.encode(&self.0))
    }

    /// The two labels of its name in DNS, with a dot between them.
    pub(crate) fn labels(&self) -> String {
        let mut labels = CROCKFORD.encode(self.urn().as_bytes());
        labels.insert(labels.len() / 2, '.');
        labels
    }
}

impl FromStr for Digest {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let bytes = hex::FromHex::from_hex(text.trim());
        bytes.map(Self).map_err(|_| Error::Invalid("a digest is 64 hex digits".into()))
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&hex::encode(self.0))
    }
}

#[test]
fn the_names_are_those_of_the_authors_extension() {
    let digest = Digest::of(&b"abc"[..]).unwrap();
    assert_eq!(
        digest.urn(),
        "urn:hash:x:sha256:Q9W1DFWF077YMGA183F5VBH24ER06RD3JRBQN75M23ZP3WG02PPG"
    );
    let labels = "ENS6WEK8C5SPGEKR79SPGR9J6MV3MM9SAWRM8HJQ8RR3EDTS9N3M2C9R.\
                  6D33ANJ290S38HAJ60V54H1K99944MAE6WTMTCHKB9836NT760S50M27";
    assert_eq!(digest.labels(), labels);
}
