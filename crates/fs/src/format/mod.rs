//! The namespace's records: bytes in, values out, and back.

mod acl;
mod dir_entry;
mod extent;
mod inode;
mod record;

pub use self::{acl::*, dir_entry::*, extent::*, inode::*, record::*};
