//! Where the requests of all of a thread's clients meet the disk, and become replies.
//!
//! It runs whatever any one client does, so a client that stalls holds up no transfer.

use std::cell::{Cell, RefCell};
use std::io;
use std::rc::Rc;
use std::time::Instant;

use flexcrypt::ErrorKind;
use flexcrypt_blockdev::dispatch::{BATCH_TIME, DiskRequest, Outcome, RequestQueue, Wakeup};
use flexcrypt_nbd_wire::transmission::{NbdRequest, command_flag};
use tokio::sync::oneshot;

use super::budget::Lease;
use super::handler::RequestHandler;
use super::link::ClientLink;
use super::outbox::{Outbox, Reply};

/// A client that has opened an export.
pub(super) struct Client {
    pub link: Rc<ClientLink>,
    pub handler: RequestHandler,
    pub outbox: Outbox,
}

/// Who is waiting for a request.
enum Waiter {
    Client(Rc<Client>, NbdRequest, (Lease, Vec<Lease>)),
    Task(oneshot::Sender<Outcome>),
}

pub(crate) struct Exchange {
    queue: RefCell<RequestQueue<Waiter>>,
    /// The clients that have new replies.
    answered: RefCell<Vec<Rc<Client>>>,
    /// When the oldest request came that has not been advanced.
    batch_began: Cell<Option<Instant>>,
}

impl Exchange {
    pub(crate) fn new() -> io::Result<Rc<Self>> {
        let (answered, batch_began) = Default::default();
        Ok(Rc::new(Self { queue: RequestQueue::new()?.into(), answered, batch_began }))
    }

    /// Is signalled whenever [`advance`](Self::advance) is due for the disk's sake.
    pub(crate) fn wakeup(&self) -> Wakeup {
        self.queue.borrow().wakeup().clone()
    }

    /// See [`RequestQueue::awaits_disk`].
    pub(super) fn awaits_disk(&self) -> bool {
        self.queue.borrow().awaits_disk()
    }

    /// Submits requests and sends replies, and says whether there were any of those. A task that has
    /// added either must call this before it waits for anything.
    pub(crate) fn advance(&self) -> bool {
        self.batch_began.set(None);
        let mut queue = self.queue.borrow_mut();
        queue.advance();
        while let Some((waiter, outcome)) = queue.pop() {
            match waiter {
                Waiter::Client(client, request, _leases) => {
                    let (head, data) = client.handler.reply(&request, outcome);
                    self.reply(&client, Reply { head, data, _leases });
                }
                Waiter::Task(task) => drop(task.send(outcome)),
            }
        }
        let mut answered = self.answered.borrow_mut();
        let has_replies = !answered.is_empty();
        for client in answered.drain(..) {
            client.outbox.send();
            if client.link.check_unbroken().is_err() {
                client.handler.handle().cut_off();
            }
        }
        has_replies
    }

    /// Has `work` done, and `request` answered with its outcome.
    pub(super) fn submit(
        &self,
        (client, request): (&Rc<Client>, NbdRequest),
        work: DiskRequest,
        leases: (Lease, Vec<Lease>),
    ) {
        let began = self.batch_began.get().unwrap_or_else(Instant::now);
        self.batch_began.set(Some(began));
        let is_durable = request.flags & command_flag::FUA != 0;
        let waiter = Waiter::Client(client.clone(), request, leases);
        self.queue.borrow_mut().push(waiter, client.handler.handle(), work, is_durable);
        if began.elapsed() >= BATCH_TIME {
            self.advance();
        }
    }

    /// Has `work` done, for a request that takes several steps.
    pub(super) async fn call(&self, client: &Client, work: DiskRequest) -> Outcome {
        let (task, outcome) = oneshot::channel();
        self.queue.borrow_mut().push(Waiter::Task(task), client.handler.handle(), work, false);
        self.advance();
        outcome.await.unwrap_or(Err(ErrorKind::Io))
    }

    /// Adds a reply.
    pub(super) fn reply(&self, client: &Rc<Client>, reply: Reply) {
        client.outbox.push(reply);
        let mut answered = self.answered.borrow_mut();
        if !answered.last().is_some_and(|last| Rc::ptr_eq(last, client)) {
            answered.push(client.clone());
        }
    }
}
