//! The virtio block device that the guest sees.

use std::sync::Arc;

use flexcrypt_blockdev::dispatch::DiskHandle;
use virtio_bindings::virtio_blk::*;
use virtio_bindings::virtio_config::VIRTIO_F_VERSION_1;
use virtio_bindings::virtio_ring::{VIRTIO_RING_F_EVENT_IDX, VIRTIO_RING_F_INDIRECT_DESC};

use crate::request::{
    MAX_DATA_BYTES, MAX_WRITTEN_ZERO_SECTORS, MAX_ZERO_SECTORS, SECTOR_BYTES, Serial,
};

/// With the header and the status, that fills the smallest usual queue.
const MAX_SEGMENTS: u32 = 126;
/// The protocol allows no more.
const CONFIG_BYTES: usize = 256;

#[derive(Clone)]
pub(crate) struct BlockDevice {
    pub handle: Arc<DiskHandle>,
    pub serial: Serial,
    pub queues: u16,
}

impl BlockDevice {
    pub fn features(&self) -> u64 {
        let always = [
            VIRTIO_F_VERSION_1,
            VIRTIO_RING_F_EVENT_IDX,
            VIRTIO_RING_F_INDIRECT_DESC,
            VIRTIO_BLK_F_SIZE_MAX,
            VIRTIO_BLK_F_SEG_MAX,
            VIRTIO_BLK_F_BLK_SIZE,
            VIRTIO_BLK_F_TOPOLOGY,
            VIRTIO_BLK_F_FLUSH,
            VIRTIO_BLK_F_MQ,
        ];
        let changes = match self.handle.disk().is_read_only() {
            true => &[VIRTIO_BLK_F_RO][..],
            false => &[VIRTIO_BLK_F_DISCARD, VIRTIO_BLK_F_WRITE_ZEROES],
        };
        always.iter().chain(changes).map(|bit| 1 << bit).sum()
    }

    /// `struct virtio_blk_config`, and zeros. Sectors have 512 bytes, so that any image can boot.
    pub fn config(&self) -> Vec<u8> {
        let flake_sectors = 4096 / SECTOR_BYTES as u32;
        let mut config = [
            &(self.handle.visible_bytes() / SECTOR_BYTES).to_le_bytes()[..],
            &(MAX_DATA_BYTES as u32 / MAX_SEGMENTS.next_power_of_two()).to_le_bytes(),
            &MAX_SEGMENTS.to_le_bytes(),
            // No geometry.
            &[0; 4],
            &(SECTOR_BYTES as u32).to_le_bytes(),
            // The physical block, its alignment, and the least and the best size of a request.
            &[flake_sectors.ilog2() as u8, 0],
            &(flake_sectors as u16).to_le_bytes(),
            &((1 << 20) / SECTOR_BYTES as u32).to_le_bytes(),
            // There is a write cache.
            &[1, 0],
            &self.queues.to_le_bytes(),
            // The most sectors and ranges of a discard, and its alignment.
            [MAX_ZERO_SECTORS, 1].map(u32::to_le_bytes).as_flattened(),
            &flake_sectors.to_le_bytes(),
            // The same two for zeros, which may give their space back.
            [MAX_WRITTEN_ZERO_SECTORS, 1].map(u32::to_le_bytes).as_flattened(),
            &[1],
        ]
        .concat();
        config.resize(CONFIG_BYTES, 0);
        config
    }
}
