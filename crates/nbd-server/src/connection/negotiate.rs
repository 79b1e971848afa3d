//! The fixed newstyle handshake, up to the choice of an export.
//!
//! Nothing is read ahead, so the stream can be wrapped between any two options. An option's data
//! is consumed even when the option is refused.

use std::io::{self, ErrorKind};
use std::sync::Arc;

use flexcrypt_blockdev::dispatch::DiskHandle;
use flexcrypt_nbd_wire::handshake::{
    BASE_ALLOCATION, BlockSizes, ContextRequest, EXPORT_NAME_PADDING_BYTES, ExportDetails,
    Greeting, InfoRequest, OptionHeader, OptionReplyHeader, export_flag, handshake_flag, info,
    option, reply,
};
use flexcrypt_nbd_wire::transmission::MAX_PAYLOAD_BYTES;

use super::link::ClientLink;
use crate::{Disk, NbdExport};

/// The id under which block status reports `base:allocation`.
pub(super) const ALLOCATION_CONTEXT_ID: u32 = 1;
const MAX_OPTION_BYTES: usize = 64 << 10;
/// One flake is preferred: a smaller write has to read the rest of it first.
const BLOCK_SIZES: BlockSizes =
    BlockSizes { minimum_bytes: 1, preferred_bytes: 4096, maximum_bytes: MAX_PAYLOAD_BYTES };
const OFFERED_FLAGS: u16 = handshake_flag::FIXED_NEWSTYLE | handshake_flag::NO_ZEROES;

/// What client and server agreed on.
pub(super) struct ExportTerms {
    pub(super) handle: Arc<DiskHandle>,
    pub(super) structured: bool,
    pub(super) block_status: bool,
}

/// Returns nothing if the client left politely.
pub(super) async fn run(link: &ClientLink) -> io::Result<Option<ExportTerms>> {
    link.send_all(&Greeting { flags: OFFERED_FLAGS }.encode(), &[]).await?;
    let flags = u32::from_be_bytes(receive(link).await?);
    if flags & !u32::from(OFFERED_FLAGS) != 0 {
        return Err(violation("it does not speak NBD's newstyle handshake"));
    }
    let no_zeroes = flags & u32::from(handshake_flag::NO_ZEROES) != 0;
    Negotiation { link, option: 0, no_zeroes, structured: false, allocation_export: None }
        .run()
        .await
}

struct Negotiation<'a> {
    link: &'a ClientLink,
    /// The option being answered.
    option: u32,
    no_zeroes: bool,
    structured: bool,
    /// The export for which `base:allocation` is selected.
    allocation_export: Option<&'a str>,
}

impl<'a> Negotiation<'a> {
    async fn run(&mut self) -> io::Result<Option<ExportTerms>> {
        // Present until TLS is on.
        let mut acceptor = self.link.server.tls.as_ref();
        let mut is_logged = false;
        loop {
            let data = self.receive_option().await?;
            if self.option == option::SET_META_CONTEXT {
                // Even an attempt that fails clears the selection.
                self.allocation_export = None;
            }
            match (self.option, data.as_deref()) {
                (option::EXPORT_NAME, _) if acceptor.is_some() => {
                    return Err(violation("it did not start TLS"));
                }
                (option::EXPORT_NAME, name) => return self.open_by_name(name).await.map(Some),
                (option::ABORT, _) => return self.reply(reply::ACK, &[]).await.map(|()| None),
                (option::STARTTLS, Some([])) if let Some(acceptor) = acceptor.take() => {
                    self.reply(reply::ACK, &[]).await?;
                    self.link.start_tls(acceptor.session()?).await?;
                }
                (option::STARTTLS, _) if acceptor.is_some() => {
                    self.refuse(reply::ERR_INVALID, "this option takes no data").await?;
                }
                _ if acceptor.is_some() => {
                    if !std::mem::replace(&mut is_logged, true) {
                        tracing::warn!("refused a client: it did not start TLS");
                    }
                    self.refuse(reply::ERR_TLS_REQD, "this server requires TLS; use nbds://")
                        .await?;
                }
                (_, None) => {
                    self.refuse(reply::ERR_TOO_BIG, "an option may hold 64 KiB at most").await?
                }
                (option::LIST, Some([])) => self.list().await?,
                (option::STRUCTURED_REPLY, Some([])) => {
                    self.structured = true;
                    self.reply(reply::ACK, &[]).await?;
                }
                (option::STARTTLS, Some([])) if self.link.server.tls.is_some() => {
                    self.refuse(reply::ERR_INVALID, "TLS is on already").await?;
                }
                (option::STARTTLS, Some([])) => {
                    self.refuse(reply::ERR_POLICY, "this server does not offer TLS").await?;
                }
                (option::LIST | option::STRUCTURED_REPLY | option::STARTTLS, _) => {
                    self.refuse(reply::ERR_INVALID, "this option takes no data").await?;
                }
                (option::INFO | option::GO, Some(data)) => {
                    if let Some(export) = self.describe(data).await?
                        && self.option == option::GO
                    {
                        return Ok(Some(self.terms(export)));
                    }
                }
                (option::LIST_META_CONTEXT | option::SET_META_CONTEXT, Some(data)) => {
                    self.match_contexts(data).await?;
                }
                _ => self.refuse(reply::ERR_UNSUP, "this server does not know the option").await?,
            }
        }
    }

    async fn open_by_name(&self, name: Option<&[u8]>) -> io::Result<ExportTerms> {
        // This option has no way to tell the client why, so only the log says it.
        let name = name.ok_or_else(|| violation("it asked for an unknown export"))?;
        let export = self.find(name).map_err(|(_, reason)| violation(reason))?;
        let padding = if self.no_zeroes { &[][..] } else { &[0; EXPORT_NAME_PADDING_BYTES] };
        self.link.send_all(&self.details(export), padding).await?;
        Ok(self.terms(export))
    }

    async fn list(&self) -> io::Result<()> {
        for NbdExport { name, .. } in self.offered() {
            self.reply(reply::SERVER, &[&(name.len() as u32).to_be_bytes(), name.as_bytes()])
                .await?;
        }
        self.reply(reply::ACK, &[]).await
    }

    async fn describe(&self, data: &[u8]) -> io::Result<Option<&'a NbdExport>> {
        let request = match InfoRequest::parse(data) {
            Ok(request) => request,
            Err(error) => {
                return self.refuse(reply::ERR_INVALID, &error.to_string()).await.map(|()| None);
            }
        };
        let export = match self.find(request.export.as_bytes()) {
            Ok(export) => export,
            Err((kind, reason)) => {
                // Not every client shows the reason to its user.
                if self.option == option::GO {
                    tracing::warn!("refused a client: {reason}");
                }
                return self.refuse(kind, &reason).await.map(|()| None);
            }
        };
        let tell = async |kind: u16, fact: &[u8]| {
            self.reply(reply::INFO, &[&kind.to_be_bytes(), fact]).await
        };
        tell(info::EXPORT, &self.details(export)).await?;
        if request.wanted.contains(&info::NAME) {
            tell(info::NAME, export.name.as_bytes()).await?;
        }
        if request.wanted.contains(&info::BLOCK_SIZE) {
            tell(info::BLOCK_SIZE, &BLOCK_SIZES.encode()).await?;
        }
        self.reply(reply::ACK, &[]).await?;
        Ok(Some(export))
    }

    async fn match_contexts(&mut self, data: &[u8]) -> io::Result<()> {
        let selecting = self.option == option::SET_META_CONTEXT;
        if selecting && !self.structured {
            return self.refuse(reply::ERR_INVALID, "ask for structured replies first").await;
        }
        let ContextRequest { export, queries } = match ContextRequest::parse(data) {
            Ok(request) => request,
            Err(error) => return self.refuse(reply::ERR_INVALID, &error.to_string()).await,
        };
        let export = match self.find(export.as_bytes()) {
            Ok(export) => export,
            Err((kind, reason)) => return self.refuse(kind, &reason).await,
        };
        let wildcard = queries.is_empty() || queries.contains(&"base:");
        if queries.contains(&BASE_ALLOCATION) || (wildcard && !selecting) {
            let mut id = 0;
            if selecting {
                id = ALLOCATION_CONTEXT_ID;
                self.allocation_export = Some(&export.name);
            }
            self.reply(reply::META_CONTEXT, &[&id.to_be_bytes(), BASE_ALLOCATION.as_bytes()])
                .await?;
        }
        self.reply(reply::ACK, &[]).await
    }

    fn offered(&self) -> impl Iterator<Item = &'a NbdExport> {
        self.link.server.exports.iter().filter(|export| export.refusal.is_none())
    }

    /// Fails with the kind of reply and its message.
    fn find(&self, name: &[u8]) -> Result<&'a NbdExport, (u32, String)> {
        match self.link.server.exports.iter().find(|export| export.name.as_bytes() == name) {
            Some(NbdExport { refusal: Some(reason), .. }) => {
                Err((reply::ERR_POLICY, reason.clone()))
            }
            Some(export) => Ok(export),
            None => {
                let mut reason = "no such export; leave the export name empty".to_owned();
                let names = self.offered().map(|export| export.name.as_str());
                let names: Vec<_> = names.filter(|name| !name.is_empty()).collect();
                if !names.is_empty() {
                    reason = format!("{reason}, or choose from {}", names.join(", "));
                }
                Err((reply::ERR_UNKNOWN, reason))
            }
        }
    }

    fn details(&self, export: &NbdExport) -> [u8; ExportDetails::BYTES] {
        let mut flags = transmission_flags(&*export.disk);
        if self.structured {
            flags |= export_flag::SEND_DF;
        }
        ExportDetails { size_bytes: export.disk.size_bytes(), flags }.encode()
    }

    fn terms(&self, export: &'a NbdExport) -> ExportTerms {
        ExportTerms {
            handle: self.link.server.open(&export.disk),
            structured: self.structured,
            block_status: self.allocation_export == Some(&export.name),
        }
    }

    /// Gives the data of the next option, or nothing if that was too large and was skipped.
    async fn receive_option(&mut self) -> io::Result<Option<Vec<u8>>> {
        let OptionHeader { option, length_bytes } =
            OptionHeader::parse(&receive::<{ OptionHeader::BYTES }>(self.link).await?)?;
        self.option = option;
        if length_bytes > MAX_PAYLOAD_BYTES {
            return Err(violation("it sent an option of more than 32 MiB"));
        }
        let length = length_bytes as usize;
        let mut data = vec![0; length.min(MAX_OPTION_BYTES)];
        for start in (0..length).step_by(MAX_OPTION_BYTES) {
            let part = &mut data[..(length - start).min(MAX_OPTION_BYTES)];
            self.link.receive_all(part).await?;
        }
        Ok((length <= MAX_OPTION_BYTES).then_some(data))
    }

    async fn reply(&self, kind: u32, fields: &[&[u8]]) -> io::Result<()> {
        let data = fields.concat();
        let header =
            OptionReplyHeader { option: self.option, kind, length_bytes: data.len() as u32 };
        self.link.send_all(&header.encode(), &data).await
    }

    async fn refuse(&self, kind: u32, message: &str) -> io::Result<()> {
        self.reply(kind, &[message.as_bytes()]).await
    }
}

/// What every client may ask of this disk.
pub(crate) fn transmission_flags(disk: &dyn Disk) -> u16 {
    use export_flag::*;
    let changes = match disk.is_read_only() {
        true => READ_ONLY,
        false => SEND_TRIM | SEND_WRITE_ZEROES | SEND_FAST_ZERO,
    };
    HAS_FLAGS | SEND_FLUSH | SEND_FUA | SEND_CACHE | CAN_MULTI_CONN | changes
}

async fn receive<const N: usize>(link: &ClientLink) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    link.receive_all(&mut bytes).await.map(|()| bytes)
}

fn violation(reason: impl Into<String>) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, reason.into())
}
