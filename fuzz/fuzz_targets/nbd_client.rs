//! Whatever a server sends, the client neither panics nor hangs. The first byte chooses how much
//! of the handshake is done properly, and whether the client reads an image, which is when it
//! agrees to structured replies. The input also serves as a URI.

#![no_main]

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::thread;
use std::time::Duration;

use flexcrypt_core::BlockDevice;
use flexcrypt_nbd_client::{Client, Mode, Uri};
use flexcrypt_nbd_wire::handshake::{
    BASE_ALLOCATION, ExportDetails, Greeting, OptionHeader, OptionReplyHeader, option, reply,
};
use flexcrypt_nbd_wire::transmission::{ChunkHeader, NbdRequest, chunk, command};

const STAGE: u8 = 3;
const UNIX_URI: u8 = 1 << 2;
const IMAGE: u8 = 1 << 3;
/// With `IMAGE` at the last stage: the chunks get proper headers.
const FRAMED: u8 = 1 << 4;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some((&mode, data)) = data.split_first() else { return };
    let scheme = if mode & UNIX_URI == 0 { "nbd" } else { "nbd+unix" };
    if let Ok(uri) = format!("{scheme}://{}", String::from_utf8_lossy(data)).parse::<Uri>() {
        assert!(uri.to_string().bytes().all(|byte| byte.is_ascii_graphic()));
        assert_eq!(uri.to_string().parse(), Ok(uri));
    }

    let (ours, theirs) = UnixStream::pair().unwrap();
    thread::scope(|scope| {
        scope.spawn(|| {
            // The client may hang up at any point.
            let _ = serve(&theirs, mode, data);
            let _ = theirs.shutdown(Shutdown::Write);
            let _ = io::copy(&mut &theirs, &mut io::sink());
        });
        let purpose = if mode & IMAGE == 0 { Mode::ReadWrite } else { Mode::Image };
        let outcomes = match Client::over(ours, purpose, Duration::from_secs(20)) {
            Err(error) => vec![Err(error)],
            Ok(client) => vec![
                client.read_many(&mut [(0, &mut [0; 8]), (4096, &mut [0; 512])]),
                check_zero_map(&client),
                client.write_at(0, &[0; 8192]),
                client.discard(0, 4096),
                client.sync(),
            ],
        };
        let hung = |error: io::Error| error.kind() == io::ErrorKind::TimedOut;
        assert!(!outcomes.into_iter().filter_map(Result::err).any(hung));
    });
});

/// Whoever walks the map must get ahead, and stay inside the export.
fn check_zero_map(client: &Client) -> io::Result<()> {
    let size_bytes = client.size_bytes()?;
    if size_bytes > 0 {
        let map = client.zero_map(size_bytes / 2)?;
        assert!(map.is_sorted_by(|(before, _), (after, _)| before < after));
        assert!((size_bytes / 2 + 1..=size_bytes).contains(&map.last().unwrap().0));
    }
    Ok(())
}

fn serve(mut stream: &UnixStream, mode: u8, data: &[u8]) -> io::Result<()> {
    let stage = mode & STAGE;
    if stage >= 1 {
        stream.write_all(&Greeting { flags: 3 }.encode())?;
    }
    if stage >= 2 {
        agree_to_all(stream)?;
    }
    if stage == 3 {
        if mode & (IMAGE | FRAMED) == IMAGE | FRAMED {
            return answer_in_chunks(stream, data);
        }
        // The first two reads, so that there is something to answer.
        receive::<{ 2 * NbdRequest::BYTES }>(stream)?;
    }
    stream.write_all(data)
}

fn agree_to_all(mut stream: &UnixStream) -> io::Result<()> {
    let _client_flags = receive::<4>(stream)?;
    loop {
        let OptionHeader { option, length_bytes } =
            OptionHeader::parse(&receive::<{ OptionHeader::BYTES }>(stream)?).unwrap();
        stream.read_exact(&mut vec![0; length_bytes as usize])?;
        let mut answer = |kind, data: &[u8]| {
            let header = OptionReplyHeader { option, kind, length_bytes: data.len() as u32 };
            stream.write_all(&[&header.encode(), data].concat())
        };
        if option == option::SET_META_CONTEXT {
            answer(reply::META_CONTEXT, &[&[0; 4], BASE_ALLOCATION.as_bytes()].concat())?;
        }
        if option == option::GO {
            let details = ExportDetails { size_bytes: 1 << 30, flags: 0b10_0101 };
            answer(reply::INFO, &[&[0, 0][..], &details.encode()].concat())?;
            return answer(reply::ACK, &[]);
        }
        answer(reply::ACK, &[])?;
    }
}

/// Each chunk takes a byte for its kind and whether it is the last, a byte for its length, and
/// that much payload.
fn answer_in_chunks(mut stream: &UnixStream, mut data: &[u8]) -> io::Result<()> {
    use chunk::{BLOCK_STATUS, ERROR, NONE, OFFSET_DATA, OFFSET_HOLE};
    const KINDS: [u16; 7] = [NONE, OFFSET_DATA, OFFSET_HOLE, BLOCK_STATUS, ERROR, ERROR + 1, 3];
    loop {
        let NbdRequest { command, cookie, .. } =
            NbdRequest::parse(&receive::<{ NbdRequest::BYTES }>(stream)?).unwrap();
        if command == command::DISC {
            return Ok(());
        }
        let mut done = false;
        while !done {
            let [shape, length] = receive(&mut data)?;
            let Some(payload) = data.split_off(..usize::from(length)) else { return Ok(()) };
            done = shape & 1 != 0;
            let kind = KINDS[usize::from(shape >> 1) % KINDS.len()];
            let header =
                ChunkHeader { flags: done.into(), kind, cookie, length_bytes: length.into() };
            stream.write_all(&[&header.encode(), payload].concat())?;
        }
    }
}

fn receive<const N: usize>(mut from: impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    from.read_exact(&mut bytes).map(|()| bytes)
}
