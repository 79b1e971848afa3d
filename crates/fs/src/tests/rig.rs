//! A store that can lose power, and an audit of who owns each block.

use std::collections::BTreeMap;
use std::io;
use std::sync::mpsc::SyncSender;
use std::sync::{Arc, Weak};
use std::time::Duration;

use flexcrypt::{BlockDevice, CreateOptions, OpenOptions, Secret, Volume};
use parking_lot::Mutex;

use crate::format::{FileExtent, Topic, length, split_key, unpack};
use crate::{Filesystem, Ino, NewFile, Result};

pub const FILE: u32 = 0o100_644;
pub const FOLDER: u32 = 0o40_755;

#[derive(Clone, Default)]
pub struct DiskImage {
    size_bytes: u64,
    /// The store is full for the write after this many more.
    pub fails_after: Option<u64>,
    /// Reading this block fails, though it is whole.
    pub unreadable: Option<u64>,
    pub blocks: BTreeMap<u64, Arc<[u8]>>,
}

/// Unlike the test kit's `Memory`, it is sparse and shares blocks with its copies, so a test can
/// keep hundreds of them. The sender hears of writes.
#[derive(Default)]
pub struct SparseDisk(pub Mutex<DiskImage>, pub Mutex<Weak<SyncSender<()>>>);

impl BlockDevice for SparseDisk {
    fn size_bytes(&self) -> io::Result<u64> {
        Ok(self.0.lock().size_bytes)
    }

    fn read_at(&self, offset_bytes: u64, buffer: &mut [u8]) -> io::Result<()> {
        let image = self.0.lock();
        for (index, block) in (offset_bytes / 4096..).zip(buffer.chunks_mut(4096)) {
            if image.unreadable == Some(index) {
                return Err(rustix::io::Errno::IO.into());
            }
            block.copy_from_slice(image.blocks.get(&index).map_or(&[0; 4096], |it| it));
        }
        Ok(())
    }

    fn write_at(&self, offset_bytes: u64, data: &[u8]) -> io::Result<()> {
        let mut image = self.0.lock();
        if let Some(left) = image.fails_after.take() {
            image.fails_after = Some(left.checked_sub(1).ok_or(io::ErrorKind::StorageFull)?);
        }
        image.blocks.extend((offset_bytes / 4096..).zip(data.chunks(4096).map(Arc::from)));
        self.1.lock().upgrade().inspect(|listener| _ = listener.try_send(()));
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        Ok(())
    }

    fn set_size(&self, size_bytes: u64) -> io::Result<()> {
        self.0.lock().size_bytes = size_bytes;
        Ok(())
    }
}

fn secret() -> Secret {
    Secret::passphrase("test").unwrap()
}

pub fn create(size_bytes: u64) -> (Arc<SparseDisk>, Arc<Volume>) {
    let disk = Arc::new(SparseDisk::default());
    let options = CreateOptions::new().size_bytes(size_bytes).cipher("aes256-gcm");
    let options = options.kdf_time(Duration::from_millis(1)).kdf_memory_bytes(64 << 10);
    (disk.clone(), Arc::new(options.create_on(disk, &secret()).unwrap()))
}

pub fn open(image: DiskImage, read_only: bool) -> (Arc<SparseDisk>, Arc<Volume>) {
    let disk = Arc::new(SparseDisk(Mutex::new(image), Mutex::default()));
    let volume = OpenOptions::new().read_only(read_only).open_on(disk.clone(), &secret());
    (disk, Arc::new(volume.unwrap()))
}

pub fn mount(volume: &Arc<Volume>) -> Filesystem {
    let filesystem = Filesystem::open(volume.clone()).unwrap();
    assert!(volume.holds_filesystem().unwrap());
    filesystem
}

pub fn make(filesystem: &Filesystem, folder: Ino, name: &str, mode: u32) -> Result<Ino> {
    let new = NewFile { mode, ..NewFile::default() };
    let ino = filesystem.make(folder, Some(name.as_bytes()), new)?.ino;
    filesystem.forget(ino, 1);
    Ok(ino)
}

pub fn read_all(filesystem: &Filesystem, ino: Ino) -> Result<Vec<u8>> {
    let mut bytes = vec![0xa5; filesystem.inode(ino)?.size as usize];
    assert_eq!(filesystem.read(ino, 0, &mut bytes)?, bytes.len());
    Ok(bytes)
}

/// Every block has exactly one owner, and every count is right.
pub fn audit(filesystem: &Filesystem) {
    let (mut runs, mut owned, mut inodes) = (Vec::new(), BTreeMap::new(), 0);
    let extent = |ino, key: &[u8], value: &[u8]| {
        runs.push(FileExtent::decode(key, value)?.in_volume());
        *owned.entry(ino).or_insert(0) += runs.last().map_or(0, length);
        Ok(())
    };
    filesystem.each_record(Topic::Extent, extent).unwrap();
    for (ino, blocks) in owned {
        assert_eq!(filesystem.inode(ino).unwrap().blocks, blocks);
    }
    let sums = [Topic::Free, Topic::Dying, Topic::Namespace].map(|state| {
        let mut sum = 0;
        let listed = |_, key: &[u8], value: &[u8]| {
            let ([start], [count]) = (unpack(split_key(key)?.2)?, unpack(value)?);
            runs.push(start..start + count);
            sum += count;
            Ok(())
        };
        filesystem.each_record(state, listed).unwrap();
        sum
    });
    let count = |_, _: &[u8], _: &[u8]| {
        inodes += 1;
        Ok(())
    };
    filesystem.each_record(Topic::Inode, count).unwrap();
    let store = filesystem.store().unwrap();
    let (totals, spares) = store.accounts();
    let mapped = store.namespace_blocks().iter().map(length).sum();
    assert_eq!((sums, inodes), ([totals.free_blocks, totals.dying_blocks, mapped], totals.inodes));
    runs.extend(spares.runs());
    runs.sort_by_key(|run| run.start);
    let end = runs.iter().fold(0, |next, run| {
        assert_eq!(run.start, next, "blocks have two owners, or none");
        run.end
    });
    assert_eq!(end, totals.blocks);
}
