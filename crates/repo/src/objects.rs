//! What a repository needs of the place where it is kept.

use std::fmt::Display;
use std::ops::Range;

use flexcrypt_core::Result;

/// Named byte strings. Names have `/` between their parts. Nothing that it returns is trusted.
pub trait Objects: Display + Send + Sync {
    /// For each name and range, as much of that as the object has, or nothing if it is missing.
    fn get_many(&self, parts: &[(String, Range<u64>)]) -> Result<Vec<Option<Vec<u8>>>>;

    /// Stores an object, durably and all at once.
    fn put(&self, name: &str, bytes: Vec<u8>) -> Result<()>;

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
        Ok(self.get_many(&[(name.to_owned(), 0..limit_bytes)])?.pop().flatten())
    }
}
