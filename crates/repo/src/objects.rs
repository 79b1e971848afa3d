//! What a repository needs of the place where it is kept.

use std::fmt::Display;
use std::ops::Range;

use bytes::Bytes;
use flexcrypt_core::Result;

/// Takes the number of a part, and its bytes.
pub type Visit<'a> = &'a mut dyn FnMut(usize, Option<&mut [u8]>) -> Result<()>;

/// Named byte strings. Names have `/` between their parts. Nothing that it returns is trusted.
pub trait Objects: Display + Send + Sync {
    /// Gives `visit`, in order, as much of each range as its object has, or nothing if that is missing.
    fn get_each(&self, parts: &[(String, Range<u64>)], visit: Visit<'_>) -> Result<()>;

    /// Stores an object, durably and all at once.
    fn put(&self, name: &str, bytes: Bytes) -> Result<()>;

    /// The same, if the object is still as `expected`. Says whether it was.
    fn replace(&self, name: &str, expected: Option<&[u8]>, bytes: &[u8]) -> Result<bool>;

    /// Gives `visit` the whole name and the length of each object under `folder`, in any order.
    fn list(&self, folder: &str, visit: &mut dyn FnMut(&str, u64) -> Result<()>) -> Result<()>;

    /// Removes those of these objects that exist.
    fn delete(&self, names: &[String]) -> Result<()>;

    /// Whether `replace` holds against a writer that runs at the same moment.
    fn honours_conditions(&self) -> Result<bool> {
        Ok(true)
    }

    /// An object's first `limit_bytes`.
    fn get(&self, name: &str, limit_bytes: u64) -> Result<Option<Vec<u8>>> {
        let mut found = None;
        self.get_each(&[(name.to_owned(), 0..limit_bytes)], &mut |_, bytes| {
            found = bytes.map(|bytes| bytes.to_vec());
            Ok(())
        })?;
        Ok(found)
    }
}
