//! One client, from its first message to its last.
//!
//! A queue's thread never sees a change. It is stopped before anything that it runs on changes, and
//! started again afterwards.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::Ordering::Acquire;
use std::time::Duration;

use parking_lot::Mutex;
use virtio_bindings::virtio_blk::VIRTIO_BLK_F_FLUSH;
use virtio_bindings::virtio_ring::VIRTIO_RING_F_EVENT_IDX;
use virtio_queue::{Queue, QueueT};
use vm_memory::{Bytes, GuestAddress};
use zerocopy::IntoBytes;

use crate::continuity::Continuity;
use crate::device::BlockDevice;
use crate::memory::{MAX_REGIONS, SharedMemory};
use crate::message::{self, Message, code, violation};
use crate::queue::{QueueSetup, RunningQueue};

const HAS_PROTOCOL_FEATURES: u64 = 1 << 30;
/// Several queues, replies on request, the back channel, the configuration, and single regions.
const PROTOCOL_FEATURES: u64 = 1 | 1 << 3 | 1 << 5 | 1 << 9 | 1 << 15;
const MAX_QUEUE_SIZE: u16 = 1 << 15;
/// An unused queue on which requests wait may be of a guest that used only its others, with another
/// server. They get so long to show that.
const OTHER_QUEUES_TIME: Duration = Duration::from_millis(200);

/// What the client has said of one queue.
#[derive(Default)]
struct QueueState {
    size: u16,
    /// Of the descriptors, the used ring and the available ring.
    addresses: [GuestAddress; 3],
    next_available: u16,
    /// Set while the queue is started.
    kick: Option<Arc<OwnedFd>>,
    call: Option<Arc<OwnedFd>>,
    running: Option<RunningQueue>,
}

pub(crate) struct Session<'a> {
    device: &'a BlockDevice,
    continuity: &'a mut Continuity,
    back_channel: &'a Mutex<Option<OwnedFd>>,
    features: u64,
    memory: SharedMemory,
    queues: Vec<QueueState>,
}

impl<'a> Session<'a> {
    pub fn new(
        device: &'a BlockDevice,
        continuity: &'a mut Continuity,
        back_channel: &'a Mutex<Option<OwnedFd>>,
    ) -> Self {
        let queues = (0..device.queues).map(|_| QueueState::default()).collect();
        Self {
            device,
            continuity,
            back_channel,
            features: 0,
            memory: SharedMemory::default(),
            queues,
        }
    }

    /// Returns why it ended, once every request that was taken is answered.
    pub fn run(mut self, socket: &UnixStream) -> io::Error {
        let ending = loop {
            if let Err(error) = self.exchange(socket) {
                break error;
            }
        };
        (0..self.queues.len()).for_each(|number| self.pause(number));
        *self.back_channel.lock() = None;
        ending
    }

    fn exchange(&mut self, socket: &UnixStream) -> io::Result<()> {
        let mut message = Message::receive(socket)?;
        let reply = match self.query(&message)? {
            Some(reply) => reply,
            None => {
                let outcome = self.apply(&mut message).and_then(|()| self.resume(message.code));
                if message.wants_reply {
                    message::reply(socket, message.code, u64::from(outcome.is_err()).as_bytes())?;
                }
                return outcome;
            }
        };
        message::reply(socket, message.code, &reply)
    }

    /// The reply, if the message is one that has its own.
    fn query(&mut self, message: &Message) -> io::Result<Option<Vec<u8>>> {
        let number = match message.code {
            code::GET_FEATURES => self.device.features() | HAS_PROTOCOL_FEATURES,
            code::GET_PROTOCOL_FEATURES => PROTOCOL_FEATURES,
            code::GET_QUEUE_COUNT => self.device.queues.into(),
            code::GET_MAX_REGIONS => MAX_REGIONS as u64,
            code::GET_CONFIG => {
                let header @ [offset, length, _] = message.field::<[u32; 3]>(0)?;
                let config = self.device.config();
                let part = config.get(offset as usize..offset as usize + length as usize);
                // An empty reply is the protocol's refusal.
                return Ok(Some(
                    part.map_or(Vec::new(), |part| [header.as_bytes(), part].concat()),
                ));
            }
            code::GET_QUEUE_BASE => {
                let number = message.field(0)?;
                let queue = self.paused(number)?;
                queue.kick = None;
                return Ok(Some([number, queue.next_available.into()].as_bytes().to_vec()));
            }
            _ => return Ok(None),
        };
        Ok(Some(number.as_bytes().to_vec()))
    }

    fn apply(&mut self, message: &mut Message) -> io::Result<()> {
        if let code::SET_FEATURES
        | code::SET_MEMORY_TABLE
        | code::ADD_REGION
        | code::REMOVE_REGION = message.code
        {
            (0..self.queues.len()).for_each(|number| self.pause(number));
        }
        match message.code {
            code::SET_FEATURES => self.features = message.field(0)?,
            code::SET_BACK_CHANNEL => *self.back_channel.lock() = Some(message.take_file()?),
            code::SET_MEMORY_TABLE => {
                self.memory = SharedMemory::default();
                for (number, file) in std::mem::take(&mut message.files).into_iter().enumerate() {
                    self.memory.add(message.field(8 + 32 * number)?, file)?;
                }
            }
            code::ADD_REGION => self.memory.add(message.field(8)?, message.take_file()?)?,
            code::REMOVE_REGION => self.memory.remove(message.field(8)?)?,
            code::SET_QUEUE_SIZE => {
                let [number, size] = message.field::<[u32; 2]>(0)?;
                self.paused(number)?.size = size.try_into().unwrap_or(0);
            }
            code::SET_QUEUE_BASE => {
                let [number, base] = message.field::<[u32; 2]>(0)?;
                self.paused(number)?.next_available = base as u16;
            }
            code::SET_QUEUE_ADDRESSES => {
                let [table, used, available] =
                    message.field::<[u64; 3]>(8)?.map(|it| self.memory.in_guest(it));
                self.paused(message.field(0)?)?.addresses = [table?, used?, available?];
            }
            code::SET_QUEUE_KICK | code::SET_QUEUE_CALL => {
                let number = message.field::<u64>(0)? as u8;
                match (message.code, self.paused(number.into())?) {
                    (code::SET_QUEUE_KICK, queue) => queue.kick = Some(message.take_file()?.into()),
                    (_, queue) => queue.call = message.files.pop().map(Arc::new),
                }
            }
            // Older clients start a queue without enabling it, and no setting can be changed.
            code::SET_OWNER
            | code::RESET_OWNER
            | code::SET_PROTOCOL_FEATURES
            | code::SET_QUEUE_ERROR
            | code::ENABLE_QUEUE
            | code::SET_CONFIG => {}
            other => {
                return Err(violation(format!("it sent message {other}, which was not offered")));
            }
        }
        Ok(())
    }

    fn paused(&mut self, number: u32) -> io::Result<&mut QueueState> {
        let (number, count) = (number as usize, self.queues.len());
        if number >= count {
            return Err(violation(format!("it wants more than {count} queues; raise --queues")));
        }
        self.pause(number);
        Ok(&mut self.queues[number])
    }

    fn pause(&mut self, number: usize) {
        if let Some(queue) = self.queues[number].running.take().map(RunningQueue::stop) {
            self.queues[number].next_available = queue.next_avail();
            self.continuity.stop(number, queue.next_used());
        }
    }

    /// Runs each queue that is started, after a message with this code.
    fn resume(&mut self, after: u32) -> io::Result<()> {
        for number in 0..self.queues.len() {
            let state = &self.queues[number];
            let Some(kick) = state.kick.clone().filter(|_| state.running.is_none()) else {
                continue;
            };
            let (queue, is_used) = match self.virtqueue(state) {
                Ok(found) => found,
                // A client changes a region by removing it and adding another.
                Err(_) if matches!(after, code::REMOVE_REGION | code::ADD_REGION) => continue,
                Err(error) => {
                    return Err(violation(format!("its queue {number} cannot be used: {error}")));
                }
            };
            let has_requests =
                queue.avail_idx(self.memory.mapped(), Acquire).is_ok_and(|count| count.0 != 0);
            let is_first = self.queues.iter().filter(|it| it.kick.is_some()).count() == 1;
            self.continuity.start(number, is_used.then_some(queue.next_used()), is_first);
            let setup = QueueSetup {
                queue,
                memory: self.memory.mapped().clone(),
                device: self.device.clone(),
                kick,
                call: state.call.clone(),
                is_write_through: self.features & 1 << VIRTIO_BLK_F_FLUSH == 0,
                delay: if has_requests && !is_used { OTHER_QUEUES_TIME } else { Duration::ZERO },
                must_fail: self.continuity.is_broken(),
            };
            self.queues[number].running = Some(RunningQueue::start(setup)?);
        }
        Ok(())
    }

    /// The queue as it stands in memory, and whether a request on it was ever answered.
    fn virtqueue(&self, state: &QueueState) -> Result<(Queue, bool), Box<dyn std::error::Error>> {
        let ([table, used, available], memory) = (state.addresses, self.memory.mapped());
        let mut queue = Queue::new(MAX_QUEUE_SIZE)?;
        queue.try_set_size(state.size)?;
        queue.try_set_desc_table_address(table)?;
        queue.try_set_used_ring_address(used)?;
        queue.try_set_avail_ring_address(available)?;
        queue.set_event_idx(self.features & 1 << VIRTIO_RING_F_EVENT_IDX != 0);
        queue.set_ready(true);
        if !queue.is_valid(memory) {
            return Err("it lies outside the shared memory".into());
        }
        queue.set_next_avail(state.next_available);
        queue.set_next_used(queue.used_idx(memory, Acquire)?.0);
        // The count wraps, but by then the last entry of the ring has a length.
        let last_length: u32 = memory.read_obj(GuestAddress(used.0 + 8 * u64::from(state.size)))?;
        let is_used = queue.next_used() != 0 || last_length != 0;
        Ok((queue, is_used))
    }
}
