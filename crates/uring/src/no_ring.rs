//! Takes the place of `ring.rs` on the architectures, such as ARMv7, that the `io-uring` crate has
//! no bindings for. Making a ring fails, as where the kernel has it turned off.

#![expect(missing_docs, reason = "see ring.rs")]

use std::convert::Infallible;
use std::fs::File;
use std::io;
use std::marker::PhantomData;
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::sync::Arc;

use crate::{Buffer, Direction};

pub struct Ring<T>(Infallible, PhantomData<T>);

impl<T> Ring<T> {
    pub fn new() -> io::Result<Self> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn for_event_loop(_: BorrowedFd<'_>) -> io::Result<Self> {
        Self::new()
    }

    pub fn push(
        &mut self,
        _: T,
        _: (&Arc<File>, Direction),
        _: Buffer,
        _: impl IntoIterator<Item = (u64, Range<usize>)>,
    ) {
        match self.0 {}
    }

    pub fn submit(&mut self) -> io::Result<()> {
        match self.0 {}
    }

    pub fn wait_for_all(&mut self) -> io::Result<()> {
        match self.0 {}
    }

    pub fn pop(&mut self) -> Option<(T, Buffer, io::Result<()>)> {
        match self.0 {}
    }
}
