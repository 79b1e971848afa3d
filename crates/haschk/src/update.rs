//! Changing a zone by a dynamic update (RFC 2136) that a TSIG key signs (RFC 8945).

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use data_encoding::BASE64;
use hickory_resolver::proto::op::{Message, OpCode, Query, ResponseCode, UpdateMessage};
use hickory_resolver::proto::rr::rdata::TXT;
use hickory_resolver::proto::rr::rdata::tsig::TsigAlgorithm;
use hickory_resolver::proto::rr::{DNSClass, Name, RData, Record, RecordType, TSigner};

use crate::dns::server_address;
use crate::{Change, Digest, Domain, Error, Result, unix_seconds};

const PATIENCE: Duration = Duration::from_secs(10);
/// So many fit in one message with the longest domain.
const RECORDS_PER_UPDATE: usize = 200;

/// A secret that a name server shares with those who may change its zone.
pub struct TsigKey(TSigner);

impl TsigKey {
    /// Reads what `tsig-keygen` or `keymgr -t` prints, or `[ALGORITHM:]NAME:SECRET`.
    pub fn parse(text: &str) -> Result<Self> {
        let lines = text
            .lines()
            .map(str::trim)
            .filter(|line| !line.starts_with('#') && !line.starts_with("//"));
        let words = lines
            .flat_map(|line| line.split(|it: char| it.is_whitespace() || "\"{};".contains(it)));
        let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
        let after = |labels: &[&str]| {
            let mut pairs = words
                .windows(2)
                .filter(|pair| labels.iter().any(|it| pair[0].eq_ignore_ascii_case(it)));
            pairs.next().filter(|_| pairs.next().is_none()).map(|pair| pair[1])
        };
        let (algorithm, name, secret) = match words[..] {
            [line] => {
                let mut parts = line.rsplitn(3, ':');
                let (secret, name) = (parts.next(), parts.next());
                (parts.next(), name, secret)
            }
            _ => (
                after(&["algorithm", "algorithm:"]),
                after(&["key", "id:"]),
                after(&["secret", "secret:"]),
            ),
        };
        let unfit = || {
            Error::Invalid(
                "the file must hold one TSIG key, as `tsig-keygen` or `keymgr -t` prints it".into(),
            )
        };
        let name = name.and_then(|name| Name::from_ascii(name).ok()).ok_or_else(unfit)?;
        let secret =
            secret.and_then(|secret| BASE64.decode(secret.as_bytes()).ok()).ok_or_else(unfit)?;
        let algorithm = match &*algorithm.unwrap_or("hmac-sha256").to_ascii_lowercase() {
            "hmac-sha256" => TsigAlgorithm::HmacSha256,
            "hmac-sha384" => TsigAlgorithm::HmacSha384,
            "hmac-sha512" => TsigAlgorithm::HmacSha512,
            _ => {
                return Err(Error::Invalid(
                    "a TSIG key must use hmac-sha256, hmac-sha384 or hmac-sha512".into(),
                ));
            }
        };
        TSigner::new(secret, algorithm, name, 300).map(Self).map_err(|_| unfit())
    }
}

fn exchange(mut stream: &TcpStream, message: &Message) -> io::Result<Vec<u8>> {
    let bytes = message.to_vec().map_err(io::Error::other)?;
    stream.write_all(
        &[&u16::try_from(bytes.len()).map_err(io::Error::other)?.to_be_bytes(), &bytes[..]]
            .concat(),
    )?;
    let mut length = [0; 2];
    stream.read_exact(&mut length)?;
    let mut reply = vec![0; u16::from_be_bytes(length).into()];
    stream.read_exact(&mut reply).map(|()| reply)
}

/// The zone that holds a name, by the SOA record that comes with any answer about it.
fn zone_of(stream: &TcpStream, name: &Name) -> io::Result<Name> {
    let mut question = Message::query();
    question.add_query(Query::query(name.clone(), RecordType::SOA));
    let reply = Message::from_vec(&exchange(stream, &question)?).map_err(io::Error::other)?;
    let mut records = reply.answers.into_iter().chain(reply.authorities);
    let soa =
        records.find(|record| record.record_type() == RecordType::SOA && record.name.zone_of(name));
    soa.map(|record| record.name).ok_or_else(|| io::Error::other("it does not serve that zone"))
}

fn send(stream: &TcpStream, zone: &Name, records: &[Record], key: &TsigKey) -> io::Result<()> {
    let mut update = Message::query();
    update.metadata.op_code = OpCode::Update;
    update.add_zone(Query::query(zone.clone(), RecordType::SOA));
    update.add_updates(records.to_vec());
    let verifier = update.finalize(&key.0, unix_seconds()).map_err(io::Error::other)?;
    let reply = exchange(stream, &update)?;
    match Message::from_vec(&reply).map_err(io::Error::other)?.response_code {
        ResponseCode::NoError if verifier.is_some_and(|mut it| it.verify(&reply).is_ok()) => Ok(()),
        ResponseCode::NoError => Err(io::Error::other("its answer is not signed with the key")),
        code => Err(io::Error::other(format!(
            "it answered {code}; check the key, this machine's clock, and that the key may update the zone"
        ))),
    }
}

/// Has the primary server of `domain`, at `HOST[:PORT]`, list files or stop listing them. Each 200
/// files are one atomic update, and repeating a change does no harm.
pub fn update_zone(
    server: &str,
    key: &TsigKey,
    domain: &Domain,
    (change, files): (Change, &[Digest]),
    ttl_seconds: u32,
) -> Result<()> {
    let address = server_address(server)?;
    let name = |file| {
        Name::from_ascii(domain.record_name(file)).expect("a domain leaves room for the labels")
    };
    let ok = || RData::TXT(TXT::try_from("OK".to_owned()).expect("it is short"));
    let record = |file| match change {
        Change::Publish => Record::from_rdata(name(file), ttl_seconds, ok()),
        Change::Revoke => {
            let mut all_texts = Record::update0(name(file), 0, RecordType::TXT);
            all_texts.dns_class = DNSClass::ANY;
            all_texts
        }
    };
    // The mark goes last, so that no download is refused while the first list is on its way.
    let mark = (change == Change::Publish).then_some(None);
    let records: Vec<_> = files.iter().map(Some).chain(mark).map(record).collect();
    let connect = || {
        let stream = TcpStream::connect_timeout(&address, PATIENCE)?;
        stream
            .set_read_timeout(Some(PATIENCE))
            .and(stream.set_write_timeout(Some(PATIENCE)))
            .map(|()| stream)
    };
    let work = || {
        let zone = zone_of(&connect()?, &name(None))?;
        records
            .chunks(RECORDS_PER_UPDATE)
            .try_for_each(|records| send(&connect()?, &zone, records, key))
    };
    work().map_err(|error: io::Error| {
        Error::Failed(format!("cannot update {domain} at {address}: {error}"))
    })
}
