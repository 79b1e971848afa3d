//! `/dev/ublk-control`, which takes its commands through io_uring.

use std::fs::File;
use std::io;
use std::num::NonZero;
use std::os::fd::AsRawFd;
use std::sync::Arc;

use flexcrypt_blockdev::dispatch::DiskHandle;
use io_uring::{IoUring, opcode, squeue, types};
use zerocopy::IntoBytes;

use crate::abi::{self, ControlCommand, DeviceInfo, Parameters, SECTOR_BYTES, attribute, feature};
use crate::queue::{self, DEPTH};

const MAX_QUEUES: usize = 8;
/// The longest write that is all or nothing.
const MAX_REQUEST_BYTES: u32 = 1 << 20;
/// Marks a device as ours. The server's process id is added to it.
const LABEL: u64 = (u32::from_be_bytes(*b"FlxC") as u64) << 32;

/// The kernel's ublk driver. Devices go by their numbers.
pub struct UblkDriver {
    control: File,
    ring: IoUring<squeue::Entry128>,
    features: u64,
}

impl UblkDriver {
    /// Fails with `NotFound` if the module is not loaded.
    pub fn open() -> io::Result<Self> {
        let control = File::options().read(true).write(true).open("/dev/ublk-control")?;
        let mut driver =
            Self { control, ring: IoUring::builder().dontfork().build(2)?, features: 0 };
        let mut features = 0u64;
        let asked = driver.call(abi::GET_FEATURES, u32::MAX, features.as_mut_bytes(), 0);
        if asked.is_err() || features & feature::USER_COPY == 0 {
            return Err(io::Error::other("it is older than that of Linux 6.5"));
        }
        Ok(Self { features, ..driver })
    }

    /// Makes a device that is not live yet, and says which it is.
    pub fn add(&mut self) -> io::Result<u32> {
        let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
        let wanted = feature::IOCTL_ENCODING | feature::USER_COPY | feature::UPDATE_SIZE;
        let mut info = DeviceInfo {
            queues: cores.min(MAX_QUEUES) as u16,
            depth: DEPTH,
            max_request_bytes: MAX_REQUEST_BYTES,
            device: u32::MAX,
            features: self.features & wanted,
            label: LABEL + u64::from(std::process::id()),
            ..DeviceInfo::default()
        };
        self.call(abi::ADD_DEVICE, u32::MAX, info.as_mut_bytes(), 0).map(|()| info.device)
    }

    /// Serves `device` on threads of its own, and makes it appear. They keep `guard` until the device
    /// has stopped and their last requests are finished.
    pub fn start(
        &mut self,
        device: u32,
        (handle, sector_bytes): (&Arc<DiskHandle>, u32),
        guard: Arc<dyn Send + Sync>,
    ) -> io::Result<()> {
        let is_read_only = handle.disk().is_read_only();
        let cache = attribute::VOLATILE_CACHE | attribute::FUA;
        let mut parameters = Parameters {
            length: size_of::<Parameters>() as u32,
            kinds: abi::BASIC_PARAMETERS | if is_read_only { 0 } else { abi::DISCARD_PARAMETERS },
            attributes: if is_read_only { attribute::READ_ONLY } else { cache },
            shifts: [sector_bytes.ilog2() as u8, 12, MAX_REQUEST_BYTES.ilog2() as u8, 12],
            max_sectors: MAX_REQUEST_BYTES / SECTOR_BYTES as u32,
            sectors: handle.visible_bytes() / SECTOR_BYTES,
            discard_granularity: 4096,
            max_discard_sectors: 1 << 21,
            // Zeros that keep their space are written, which must not outlast the kernel's patience.
            max_zero_sectors: 1 << 16,
            max_discard_segments: 1,
            ..Parameters::default()
        };
        self.call(abi::SET_PARAMETERS, device, parameters.as_mut_bytes(), 0)?;
        let channel = File::options().read(true).write(true).open(format!("/dev/ublkc{device}"))?;
        let channel = Arc::new(channel);
        for number in 0..self.info(device)?.queues {
            queue::start(channel.clone(), number, handle.clone(), guard.clone())?;
        }
        self.call(abi::START_DEVICE, device, &mut [], std::process::id().into())
    }

    /// The process that made `device`, if that was FlexCrypt. That process may have ended.
    pub fn owner(&mut self, device: u32) -> Option<u32> {
        self.info(device).ok()?.label.checked_sub(LABEL)?.try_into().ok()
    }

    /// Fails with `Unsupported` on a kernel that cannot do this.
    pub fn resize(&mut self, device: u32, size_bytes: u64) -> io::Result<()> {
        if self.features & feature::UPDATE_SIZE == 0 {
            return Err(io::ErrorKind::Unsupported.into());
        }
        self.call(abi::UPDATE_SIZE, device, &mut [], size_bytes / SECTOR_BYTES)
    }

    /// Takes the block device away, and fails every request from now on.
    pub fn stop(&mut self, device: u32) -> io::Result<()> {
        self.call(abi::STOP_DEVICE, device, &mut [], 0)
    }

    /// Frees the number, once nobody has the device open. Before Linux 6.9 this waits for that.
    pub fn delete(&mut self, device: u32) -> io::Result<()> {
        self.call(abi::DELETE_DEVICE_LATER, device, &mut [], 0)
            .or_else(|_| self.call(abi::DELETE_DEVICE, device, &mut [], 0))
    }

    fn info(&mut self, device: u32) -> io::Result<DeviceInfo> {
        let mut info = DeviceInfo::default();
        self.call(abi::GET_DEVICE_INFO, device, info.as_mut_bytes(), 0).map(|()| info)
    }

    #[allow(unsafe_code)]
    fn call(&mut self, code: u32, device: u32, payload: &mut [u8], data: u64) -> io::Result<()> {
        let (length, address) = (payload.len() as u16, payload.as_mut_ptr() as u64);
        let command = ControlCommand { device, queue: u16::MAX, length, address, data, unused: 0 };
        let mut bytes = [0; 80];
        bytes[..size_of_val(&command)].copy_from_slice(command.as_bytes());
        let entry = opcode::UringCmd80::new(types::Fd(self.control.as_raw_fd()), code).cmd(bytes);
        // SAFETY: the kernel touches only `payload`, and this returns only once it has finished.
        unsafe { self.ring.submission().push(&entry.build()) }.expect("the ring is empty");
        loop {
            if let Err(error) = self.ring.submit_and_wait(1) {
                assert!(queue::is_passing(&error), "the kernel has refused a ring: {error}");
            }
            match self.ring.completion().next().map(|done| done.result()) {
                Some(0..) => return Ok(()),
                Some(error) => return Err(io::Error::from_raw_os_error(-error)),
                None => {}
            }
        }
    }
}
