//! The handshake: from the greeting to an open export with limits that make sense.
//!
//! For a store only simple replies are agreed, so its server never chooses how much data follows.

use std::io::{self, Read};

use flexcrypt_nbd_wire::handshake::{
    BASE_ALLOCATION, BlockSizes, ContextRequest, EXPORT_NAME_PADDING_BYTES, ExportDetails,
    Greeting, InfoRequest, MAX_STRING_BYTES, OptionHeader, OptionReplyHeader, export_flag,
    handshake_flag, info, option, reply,
};
use flexcrypt_nbd_wire::tls::TlsSession;

use crate::Mode;
use crate::transport::{NbdTransport, receive};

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
pub(crate) struct ExportInfo {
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

impl ExportInfo {
    fn new(details: ExportDetails, limits: Option<BlockSizes>) -> io::Result<Self> {
        let ExportDetails { size_bytes, flags } = details;
        let minimum = limits.map_or(1, |limits| limits.minimum_bytes);
        let maximum = limits.map_or(PAYLOAD_BYTES, |limits| limits.maximum_bytes);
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
    transport: &NbdTransport,
    tls: Option<TlsSession>,
    name: &str,
    mode: Mode,
) -> io::Result<ExportInfo> {
    let offered = Greeting::parse(&receive::<{ Greeting::BYTES }>(transport)?).map_err(nonsense)?;
    let agreed = offered.flags & (handshake_flag::FIXED_NEWSTYLE | handshake_flag::NO_ZEROES);
    transport.send([&u32::from(agreed).to_be_bytes()])?;
    let Some(session) = tls else { return settle(transport, name, agreed, mode) };
    ask_for_tls(transport, agreed)?;
    (transport.start_tls(session).and_then(|()| settle(transport, name, agreed, mode)))
        .map_err(|error| explain_hang_up(transport, error))
}

/// Anything but consent is the end: there is no going on in the clear.
fn ask_for_tls(transport: &NbdTransport, agreed: u16) -> io::Result<()> {
    if agreed & handshake_flag::FIXED_NEWSTYLE != 0 {
        if agrees(transport, option::STARTTLS)? {
            return Ok(());
        }
        let _ = ask(transport, option::ABORT, &[]);
    }
    Err(io::Error::other("the server does not offer TLS, which nbds requires; turn it on there"))
}

/// A server judges the client's certificate after the client's side of the handshake is over, so
/// a refusal looks like a lost connection. Its alert may still be waiting to be read.
fn explain_hang_up(transport: &NbdTransport, error: io::Error) -> io::Error {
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

fn settle(transport: &NbdTransport, name: &str, agreed: u16, mode: Mode) -> io::Result<ExportInfo> {
    let wants_status = mode == Mode::Image && agreed & handshake_flag::FIXED_NEWSTYLE != 0;
    let has_chunks = wants_status && agrees(transport, option::STRUCTURED_REPLY)?;
    let has_status = has_chunks && select_allocation(transport, name)?;
    Ok(ExportInfo { has_chunks, has_status, ..open(transport, name, agreed)? })
}

/// Asks for an option that takes no data.
fn agrees(transport: &NbdTransport, option: u32) -> io::Result<bool> {
    ask(transport, option, &[])?;
    Ok(answer(transport, option)?.0 == reply::ACK)
}

/// A refusal that matters comes again when the export is opened.
fn select_allocation(transport: &NbdTransport, name: &str) -> io::Result<bool> {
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

fn open(transport: &NbdTransport, name: &str, agreed: u16) -> io::Result<ExportInfo> {
    if agreed & handshake_flag::FIXED_NEWSTYLE != 0
        && let Some(export) = go(transport, name)?
    {
        return Ok(export);
    }
    ask(transport, option::EXPORT_NAME, name.as_bytes())?;
    let details = receive::<{ ExportDetails::BYTES }>(transport)?;
    let details = ExportDetails::parse(&details).map_err(nonsense)?;
    if agreed & handshake_flag::NO_ZEROES == 0 {
        receive::<EXPORT_NAME_PADDING_BYTES>(transport)?;
    }
    ExportInfo::new(details, None)
}

/// `None` if the server is too old for this option.
fn go(transport: &NbdTransport, name: &str) -> io::Result<Option<ExportInfo>> {
    let request = InfoRequest { export: name, wanted: vec![info::BLOCK_SIZE] };
    ask(transport, option::GO, &request.encode())?;
    let (mut details, mut limits) = (None, None);
    for _ in 0..MAX_REPLIES {
        let (kind, data) = answer(transport, option::GO)?;
        match (kind, data.split_first_chunk()) {
            (reply::INFO, Some((fact, rest))) => match u16::from_be_bytes(*fact) {
                info::EXPORT => details = Some(ExportDetails::parse(rest).map_err(nonsense)?),
                info::BLOCK_SIZE => limits = Some(BlockSizes::parse(rest).map_err(nonsense)?),
                _ => {}
            },
            (reply::ACK, _) => {
                let details = details.ok_or_else(|| nonsense("it gave no size"))?;
                return ExportInfo::new(details, limits).map(Some);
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

fn ask(transport: &NbdTransport, option: u32, data: &[u8]) -> io::Result<()> {
    transport.send([&OptionHeader { option, length_bytes: data.len() as u32 }.encode(), data])
}

fn answer(mut transport: &NbdTransport, option: u32) -> io::Result<(u32, Vec<u8>)> {
    let header = receive::<{ OptionReplyHeader::BYTES }>(transport)?;
    let header = OptionReplyHeader::parse(&header).map_err(nonsense)?;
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
