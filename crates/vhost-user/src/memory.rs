//! The guest's memory, as the client has shared it.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;

use vm_memory::{FileOffset, GuestAddress, GuestMemoryMmap, GuestRegionMmap, MmapRegion};

use crate::message::violation;

pub(crate) const MAX_REGIONS: usize = 509;

/// Where a region starts in the guest, its length, where it starts in the client, and in its file.
pub(crate) type RegionPlace = [u64; 4];

#[derive(Default)]
pub(crate) struct SharedMemory {
    mapped: GuestMemoryMmap,
    places: Vec<RegionPlace>,
}

impl SharedMemory {
    /// Clones of it keep its regions mapped.
    pub fn mapped(&self) -> &GuestMemoryMmap {
        &self.mapped
    }

    pub fn add(&mut self, place: RegionPlace, file: OwnedFd) -> io::Result<()> {
        let ([in_guest, length, _, in_file], file) = (place, File::from(file));
        // Touching what lies past the end of a file would kill the process.
        let found = file.metadata()?;
        let fits =
            in_file.checked_add(length).is_some_and(|end| end <= found.len() || !found.is_file());
        if !fits || self.places.len() >= MAX_REGIONS {
            return Err(violation("it shared more memory than it has, or too many regions"));
        }
        let mapping = MmapRegion::from_file(FileOffset::new(file, in_file), length as usize);
        let region =
            GuestRegionMmap::new(mapping.map_err(io::Error::other)?, GuestAddress(in_guest));
        let mapped = region.and_then(|region| self.mapped.insert_region(region.into()).ok());
        self.mapped =
            mapped.ok_or_else(|| violation("it shared regions of memory that overlap"))?;
        self.places.push(place);
        Ok(())
    }

    pub fn remove(&mut self, [in_guest, length, ..]: RegionPlace) -> io::Result<()> {
        let removed = self.mapped.remove_region(GuestAddress(in_guest), length);
        self.mapped =
            removed.map_err(|_| violation("it took back memory that it had not shared"))?.0;
        self.places.retain(|place| place[0] != in_guest);
        Ok(())
    }

    /// The client names the parts of a queue by its own addresses.
    pub fn in_guest(&self, in_client: u64) -> io::Result<GuestAddress> {
        let found = self.places.iter().find_map(|&[in_guest, length, start, _]| {
            let offset = in_client.checked_sub(start).filter(|&offset| offset < length)?;
            Some(GuestAddress(in_guest + offset))
        });
        found.ok_or_else(|| {
            violation(
                "its queue is not in shared memory; give the guest a memory backend with share=on",
            )
        })
    }
}
