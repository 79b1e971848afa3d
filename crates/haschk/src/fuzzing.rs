//! Gives arbitrary bytes to each parser.

use hickory_resolver::proto::op::Message;

use crate::dns::Reply;
use crate::{Dht, Domain, TsigKey};

/// Panics if bytes that no key has signed pass for a publisher's, or a domain has no room for a file.
pub fn parse_everything(bytes: &[u8]) {
    if let Ok(Message { queries, answers, authorities, .. }) = Message::from_vec(bytes) {
        let reply = Reply { answers, authorities, denies: bytes[0].is_multiple_of(2) };
        queries.into_iter().for_each(|mut query| _ = reply.says_ok(&mut query.name));
    }
    assert!(Dht::new("", [9; 32]).statement(b"subject", bytes).is_none());
    let text = String::from_utf8_lossy(bytes);
    let _ = TsigKey::parse(&text);
    for domain in Domain::candidates(&text).into_iter().chain(text.parse().ok()) {
        let name = domain.record_name(Some(&crate::Digest([0; 32])));
        hickory_resolver::proto::rr::Name::from_ascii(name).expect("it is a name");
    }
}
