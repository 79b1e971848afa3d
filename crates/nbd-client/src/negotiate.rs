//! The handshake: from the greeting to an open export with limits that make sense.
//!
//! For a store only simple replies are agreed, so its server never chooses how much data follows.

use std::io::{self, Read};

use flexcrypt_nbd_tls::Session;
use flexcrypt_nbd_wire::handshake::{
    BASE_ALLOCATION, ContextRequest, EXPORT_NAME_PADDING_BYTES, InfoRequest, MAX_STRING_BYTES,
    OptionHeader, OptionReplyHeader, export_flag, handshake_flag, info, option, parse_block_sizes,
    parse_export_details, parse_greeting, reply,
};

use crate::Mode;
use crate::transport::{Transport, receive};

/// The unit that the engine writes, and so the most that a write may put at risk.
const BLOCK_BYTES: u32 = 4096;
/// The finest tear that the engine survives.
const SECTOR_BYTES: u32 = 512;
/// Longer transfers are cut up, so that the server can work on the parts at once.
const PAYLOAD_BYTES: u32 = 1 << 20;
const MAX_REPLY_BYTES: usize = MAX_STRING_BYTES + 8;
const MAX_REPLIES: usize = 64;
const MAX_QUOTED_CHARS: usize = 200;

/// What the server offers.
pub(crate) struct Export {
    /// A multiple of the alignment.
    pub size_bytes: u64,
    /// A power of two up to 4096.
    pub alignment_bytes: u32,
    /// The longest read or write to send: a multiple of the alignment and of 512.
    pub payload_bytes: u32,
    /// Whether replies may come in chunks.
    pub has_chunks: bool,
    /// Whether block status tells where the zeros are.
    pub has_status: bool,
    flags: u16,
}

impl Export {
    fn new((size_bytes, flags): (u64, u16), limits: Option<(u32, u32, u32)>) -> io::Result<Self> {
        let (minimum, _, maximum) = limits.unwrap_or((1, BLOCK_BYTES, PAYLOAD_BYTES));
        if !minimum.is_power_of_two() || maximum < minimum.max(SECTOR_BYTES) {
            return Err(nonsense("its block sizes are impossible"));
        }
        if size_bytes > i64::MAX as u64 {
            return Err(nonsense("its size is impossible"));
        }
        if minimum > BLOCK_BYTES {
            return Err(io::Error::other(format!(
                "the server's minimum block size is {minimum} bytes, so a power cut in a write of \
                 {BLOCK_BYTES} could harm the data around it; use an export with smaller blocks"
            )));
        }
        Ok(Self {
            size_bytes: size_bytes - size_bytes % u64::from(minimum),
            alignment_bytes: minimum,
            payload_bytes: 1 << maximum.min(PAYLOAD_BYTES).ilog2(),
            has_chunks: false,
            has_status: false,
            flags: if flags & export_flag::HAS_FLAGS == 0 { 0 } else { flags },
        })
    }

    pub fn has(&self, flag: u16) -> bool {
        self.flags & flag != 0
    }
}

pub(crate) fn negotiate(
    transport: &Transport,
    tls: Option<Session>,
    name: &str,
    mode: Mode,
) -> io::Result<Export> {
    let offered = parse_greeting(&receive(transport)?).map_err(nonsense)?;
    let agreed = offered & (handshake_flag::FIXED_NEWSTYLE | handshake_flag::NO_ZEROES);
    transport.send([&u32::from(agreed).to_be_bytes()])?;
    let Some(session) = tls else { return settle(transport, name, agreed, mode) };
    ask_for_tls(transport, agreed)?;
    (transport.start_tls(session).and_then(|()| settle(transport, name, agreed, mode)))
        .map_err(|error| explain_hang_up(transport, error))
}

/// Anything but consent is the end: there is no going on in the clear.
fn ask_for_tls(transport: &Transport, agreed: u16) -> io::Result<()> {
    if agreed & handshake_flag::FIXED_NEWSTYLE != 0 {
        ask(transport, option::STARTTLS, &[])?;
        if answer(transport, option::STARTTLS)?.0 == reply::ACK {
            return Ok(());
        }
        let _ = ask(transport, option::ABORT, &[]);
    }
    Err(io::Error::other("the server does not offer TLS, which nbds requires; turn it on there"))
}

/// A server judges the client's certificate after the client's side of the handshake is over, so
/// a refusal looks like a lost connection. Its alert may still be waiting to be read.
fn explain_hang_up(transport: &Transport, error: io::Error) -> io::Error {
    use io::ErrorKind::{BrokenPipe, ConnectionReset, InvalidData, UnexpectedEof};
    if !matches!(error.kind(), BrokenPipe | ConnectionReset | UnexpectedEof) {
        return error;
    }
    match receive::<1>(transport) {
        Err(alert) if alert.kind() == InvalidData => alert,
        _ => io::Error::other(
            "the server hung up after TLS began; check that it accepts client-cert.pem, and see \
             its log",
        ),
    }
}

fn settle(transport: &Transport, name: &str, agreed: u16, mode: Mode) -> io::Result<Export> {
    let wants_status = mode == Mode::Image && agreed & handshake_flag::FIXED_NEWSTYLE != 0;
    let has_chunks = wants_status && agree_on_chunks(transport)?;
    let has_status = has_chunks && select_allocation(transport, name)?;
    Ok(Export { has_chunks, has_status, ..open(transport, name, agreed)? })
}

fn agree_on_chunks(transport: &Transport) -> io::Result<bool> {
    ask(transport, option::STRUCTURED_REPLY, &[])?;
    Ok(answer(transport, option::STRUCTURED_REPLY)?.0 == reply::ACK)
}

/// A refusal that matters comes again when the export is opened.
fn select_allocation(transport: &Transport, name: &str) -> io::Result<bool> {
    let request = ContextRequest { export: name, queries: vec![BASE_ALLOCATION] };
    ask(transport, option::SET_META_CONTEXT, &request.encode())?;
    let mut is_selected = false;
    loop {
        let (kind, data) = answer(transport, option::SET_META_CONTEXT)?;
        if kind != reply::META_CONTEXT {
            return Ok(is_selected && kind == reply::ACK);
        }
        if is_selected || data.get(4..) != Some(BASE_ALLOCATION.as_bytes()) {
            return Err(nonsense("it selected a context that was not asked for"));
        }
        is_selected = true;
    }
}

fn open(transport: &Transport, name: &str, agreed: u16) -> io::Result<Export> {
    if agreed & handshake_flag::FIXED_NEWSTYLE != 0
        && let Some((details, limits)) = go(transport, name)?
    {
        return Export::new(details, limits);
    }
    ask(transport, option::EXPORT_NAME, name.as_bytes())?;
    let details = parse_export_details(&receive::<10>(transport)?).map_err(nonsense)?;
    if agreed & handshake_flag::NO_ZEROES == 0 {
        receive::<EXPORT_NAME_PADDING_BYTES>(transport)?;
    }
    Export::new(details, None)
}

/// Size and flags, and the block sizes if the server has any.
type Facts = ((u64, u16), Option<(u32, u32, u32)>);

/// `None` if the server is too old for this option.
fn go(transport: &Transport, name: &str) -> io::Result<Option<Facts>> {
    let request = InfoRequest { export: name, wanted: vec![info::BLOCK_SIZE] };
    ask(transport, option::GO, &request.encode())?;
    let (mut details, mut limits) = (None, None);
    for _ in 0..MAX_REPLIES {
        let (kind, data) = answer(transport, option::GO)?;
        match (kind, data.split_first_chunk()) {
            (reply::INFO, Some((fact, rest))) => match u16::from_be_bytes(*fact) {
                info::EXPORT => details = Some(parse_export_details(rest).map_err(nonsense)?),
                info::BLOCK_SIZE => limits = Some(parse_block_sizes(rest).map_err(nonsense)?),
                _ => {}
            },
            (reply::ACK, _) => {
                let details = details.ok_or_else(|| nonsense("it gave no size"))?;
                return Ok(Some((details, limits)));
            }
            (reply::ERR_UNSUP, _) => return Ok(None),
            _ if kind & reply::ERROR_BIT != 0 => {
                // A courtesy: the refusal is what matters.
                let _ = ask(transport, option::ABORT, &[]);
                return Err(refusal(kind, &data));
            }
            _ => return Err(nonsense("a reply is of the wrong kind")),
        }
    }
    Err(nonsense("its replies do not end"))
}

fn ask(transport: &Transport, option: u32, data: &[u8]) -> io::Result<()> {
    transport.send([&OptionHeader { option, length_bytes: data.len() as u32 }.encode(), data])
}

fn answer(mut transport: &Transport, option: u32) -> io::Result<(u32, Vec<u8>)> {
    let header = OptionReplyHeader::parse(&receive(transport)?).map_err(nonsense)?;
    if header.option != option {
        return Err(nonsense("it answered an option that was not sent"));
    }
    if header.length_bytes as usize > MAX_REPLY_BYTES {
        return Err(nonsense("a reply is too long"));
    }
    let mut data = vec![0; header.length_bytes as usize];
    transport.read_exact(&mut data)?;
    Ok((header.kind, data))
}

fn refusal(kind: u32, message: &[u8]) -> io::Error {
    let problem = match kind {
        reply::ERR_UNKNOWN => "the server has no such export; `nbdinfo --list` shows its names",
        reply::ERR_TLS_REQD => {
            "the server demands TLS; use nbds in the URI, with tls-certificates=DIR"
        }
        reply::ERR_SHUTDOWN => "the server is stopping; try again once it is back",
        _ => "the server refused to open the export; see its log",
    };
    let said: String = String::from_utf8_lossy(message).chars().take(MAX_QUOTED_CHARS).collect();
    io::Error::other(match said.is_empty() {
        true => problem.to_owned(),
        false => format!("{problem} (it said {said:?})"),
    })
}

pub(crate) fn nonsense(how: impl std::fmt::Display) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("the server broke the NBD protocol: {how}"))
}
