//! Every NBD parser takes any bytes, and what it accepts encodes to the same message.

#![no_main]

use flexcrypt_nbd_wire::handshake::{
    BlockSizes, ContextRequest, ExportDetails, Greeting, InfoRequest, OptionHeader,
    OptionReplyHeader,
};
use flexcrypt_nbd_wire::transmission::{ChunkHeader, NbdRequest, SimpleReply};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    macro_rules! headers {
        ($($header:ty),*) => {$(
            if let Some(Ok(header)) = data.get(..<$header>::BYTES).map(<$header>::parse) {
                assert!(data.starts_with(&header.encode()));
            }
        )*};
    }
    headers!(Greeting, OptionHeader, OptionReplyHeader, ExportDetails, BlockSizes);
    headers!(NbdRequest, SimpleReply, ChunkHeader);
    if let Ok(request) = InfoRequest::parse(data) {
        assert_eq!(request.encode(), data);
    }
    if let Ok(request) = ContextRequest::parse(data) {
        assert_eq!(request.encode(), data);
    }
});
