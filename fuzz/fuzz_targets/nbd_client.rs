//! Whatever a server sends, the client neither panics nor hangs. The first byte chooses how much
//! of the handshake is done properly. The input also serves as a URI.

#![no_main]

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::thread;
use std::time::Duration;

use flexcrypt_core::BlockDevice;
use flexcrypt_nbd_client::{Client, Mode, Uri};
use flexcrypt_nbd_wire::handshake::{OptionReplyHeader, export_details, greeting, option, reply};

/// The client's flags, its `GO`, and its first two reads.
const OPENING_BYTES: usize = 4 + 24 + 2 * 28;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some((&mode, data)) = data.split_first() else { return };
    let scheme = if mode & 4 == 0 { "nbd" } else { "nbd+unix" };
    if let Ok(uri) = format!("{scheme}://{}", String::from_utf8_lossy(data)).parse::<Uri>() {
        assert!(uri.to_string().bytes().all(|byte| byte.is_ascii_graphic()));
        assert_eq!(uri.to_string().parse(), Ok(uri));
    }

    let (ours, theirs) = UnixStream::pair().unwrap();
    thread::scope(|scope| {
        scope.spawn(|| {
            // The client may hang up at any point.
            let _ = serve(&theirs, mode & 3, data);
            let _ = theirs.shutdown(Shutdown::Write);
            let _ = io::copy(&mut &theirs, &mut io::sink());
        });
        let outcomes = match Client::over(ours, Mode::ReadWrite, Duration::from_secs(20)) {
            Err(error) => vec![Err(error)],
            Ok(client) => vec![
                client.read_many(&mut [(0, &mut [0; 8]), (4096, &mut [0; 512])]),
                client.write_at(0, &[0; 8192]),
                client.discard(0, 4096),
                client.sync(),
            ],
        };
        let hung = |error: io::Error| error.kind() == io::ErrorKind::TimedOut;
        assert!(!outcomes.into_iter().filter_map(Result::err).any(hung));
    });
});

fn serve(mut stream: &UnixStream, stage: u8, data: &[u8]) -> io::Result<()> {
    if stage >= 1 {
        stream.write_all(&greeting(3))?;
    }
    if stage >= 2 {
        let export = [&[0, 0][..], &export_details(1 << 30, 0b10_0101)].concat();
        for (kind, data) in [(reply::INFO, &export[..]), (reply::ACK, &[])] {
            let length_bytes = data.len() as u32;
            stream.write_all(
                &OptionReplyHeader { option: option::GO, kind, length_bytes }.encode(),
            )?;
            stream.write_all(data)?;
        }
    }
    if stage == 3 {
        stream.read_exact(&mut [0; OPENING_BYTES])?;
    }
    stream.write_all(data)
}
