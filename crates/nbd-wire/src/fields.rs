//! Messages as runs of big-endian fields. Reading never passes the end of the input.

/// A message that breaks the protocol, and the way in which it does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Malformed(pub(crate) &'static str);

impl From<Malformed> for std::io::Error {
    fn from(error: Malformed) -> Self {
        Self::new(std::io::ErrorKind::InvalidData, error)
    }
}

pub(crate) const CUT_SHORT: Malformed = Malformed("the message is shorter than its fields");

impl From<bytes::TryGetError> for Malformed {
    fn from(_: bytes::TryGetError) -> Self {
        CUT_SHORT
    }
}

/// Gives `parsed` if no byte of its message is left over.
pub(crate) fn end<T>(parsed: T, rest: &[u8]) -> Result<T, Malformed> {
    rest.is_empty().then_some(parsed).ok_or(Malformed("the message is longer than its fields"))
}

/// Declares a message of fixed size: its magic numbers, each with the complaint about a wrong one,
/// and then its integer fields in the order in which they are sent.
macro_rules! message {
    ($(#[$doc:meta])* $name:ident {
        $(const $magic:literal, else $complaint:literal;)*
        $($(#[$field_doc:meta])* pub $field:ident: $type:ty,)*
    }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub struct $name {
            $($(#[$field_doc])* pub $field: $type,)*
        }

        impl $name {
            /// The size of the message as it is sent.
            pub const BYTES: usize = 0 $(+ $magic.len())* $(+ size_of::<$type>())*;

            /// Reads exactly one message. Only magic numbers are checked.
            #[inline]
            pub fn parse(mut rest: &[u8]) -> Result<Self, Malformed> {
                $(rest = rest.strip_prefix($magic).ok_or(Malformed($complaint))?;)*
                $(let $field = bytes::Buf::try_get_uint(&mut rest, size_of::<$type>())? as $type;)*
                $crate::fields::end(Self { $($field),* }, rest)
            }

            /// The message as it is sent.
            #[inline]
            pub fn encode(&self) -> [u8; Self::BYTES] {
                let mut message = [0; Self::BYTES];
                let mut room = &mut message[..];
                $(bytes::BufMut::put_slice(&mut room, $magic);)*
                $(bytes::BufMut::put_slice(&mut room, &self.$field.to_be_bytes());)*
                message
            }
        }
    };
}
pub(crate) use message;
