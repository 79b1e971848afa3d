//! Replies that wait to leave, many in one system call.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::io::IoSlice;
use std::rc::Rc;

use flexcrypt_blockdev::Buffer;
use tokio::io::Interest;
use tokio::sync::Notify;

use super::budget::Lease;
use super::handler::ReplyHead;
use super::link::ClientLink;

const MAX_PARTS: usize = 64;

pub(super) struct Reply {
    pub head: ReplyHead,
    pub data: Buffer,
    pub _leases: (Lease, Vec<Lease>),
}

pub(super) struct Outbox {
    link: Rc<ClientLink>,
    replies: RefCell<VecDeque<Reply>>,
    /// How much of the first reply has left.
    sent_bytes: Cell<usize>,
    /// Until the socket has room again, only `keep_sending` tries it.
    is_waiting: Cell<bool>,
    congested: Notify,
}

impl Outbox {
    pub(super) fn new(link: Rc<ClientLink>) -> Self {
        let (replies, sent_bytes, is_waiting, congested) = Default::default();
        Self { link, replies, sent_bytes, is_waiting, congested }
    }

    pub(super) fn push(&self, reply: Reply) {
        self.replies.borrow_mut().push_back(reply);
    }

    /// Sends what the socket takes at once. Once the link is broken, replies are dropped.
    pub(super) fn send(&self) {
        let mut replies = self.replies.borrow_mut();
        while !replies.is_empty() && !self.is_waiting.get() {
            let all = replies.iter().flat_map(|reply| [reply.head.bytes(), &reply.data]);
            let mut parts = [IoSlice::new(&[]); MAX_PARTS];
            let filled = parts.iter_mut().zip(all.filter(|bytes| !bytes.is_empty()));
            let count = filled.map(|(part, bytes)| *part = IoSlice::new(bytes)).count();
            let mut parts = &mut parts[..count];
            IoSlice::advance_slices(&mut parts, self.sent_bytes.get());
            match self.link.try_send(parts) {
                Ok(Some(count)) => self.sent_bytes.update(|sent| sent + count),
                Ok(None) => {
                    self.is_waiting.set(true);
                    self.congested.notify_one();
                }
                Err(_) => {
                    replies.clear();
                    self.sent_bytes.set(0);
                }
            }
            let length = |reply: &Reply| reply.head.bytes().len() + reply.data.len();
            while let Some(gone) = replies.pop_front_if(|it| length(it) <= self.sent_bytes.get()) {
                self.sent_bytes.update(|sent| sent - length(&gone));
            }
        }
    }

    /// Sends the rest whenever the socket has room for it. Never returns.
    pub(super) async fn keep_sending<T>(&self) -> T {
        loop {
            self.congested.notified().await;
            if let Err(error) = self.link.wait(Interest::WRITABLE).await {
                self.link.fail(error);
            }
            self.is_waiting.set(false);
            self.send();
        }
    }
}
