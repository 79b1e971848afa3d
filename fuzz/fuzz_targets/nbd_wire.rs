//! Every NBD parser takes any bytes, and what it accepts encodes to the same message.

#![no_main]

use flexcrypt_nbd_wire::handshake::{ContextRequest, InfoRequest, OptionHeader, OptionReplyHeader};
use flexcrypt_nbd_wire::transmission::{ChunkHeader, Request, SimpleReply};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    macro_rules! headers {
        ($($header:ty),*) => {$(
            if let Some(Ok(header)) = data.first_chunk().map(<$header>::parse) {
                assert!(data.starts_with(&header.encode()));
            }
        )*};
    }
    headers!(OptionHeader, OptionReplyHeader, Request, SimpleReply);
    // Its unknown flags are dropped, so the bytes may differ.
    if let Some(Ok(header)) = data.first_chunk().map(ChunkHeader::parse) {
        assert_eq!(ChunkHeader::parse(&header.encode()), Ok(header));
    }
    if let Ok(request) = InfoRequest::parse(data) {
        assert_eq!(request.encode(), data);
    }
    if let Ok(request) = ContextRequest::parse(data) {
        assert_eq!(request.encode(), data);
    }
});
