//! Exporting while the volume changes.

use std::time::Duration;

use flexcrypt::{CreateOptions, ImageSink, Result, Secret, Volume};

/// Answers each of the first parts that it is given with a write to the volume. One that comes
/// while writes are held makes it a sink that has stalled, and only the end of the hold frees it.
struct Meddler<'a> {
    volume: &'a Volume,
    image: Vec<u8>,
    writes_left: u8,
}

impl ImageSink for Meddler<'_> {
    fn begin(&mut self, size_bytes: u64, may_go_back: bool) -> Result<()> {
        assert!(may_go_back);
        self.image = vec![0xff; size_bytes as usize];
        Ok(())
    }

    fn write(&mut self, offset_bytes: u64, data: &[u8]) -> Result<()> {
        self.image[offset_bytes as usize..][..data.len()].copy_from_slice(data);
        let Some(left) = self.writes_left.checked_sub(1) else { return Ok(()) };
        self.writes_left = left;
        self.volume.write_at(left.into(), &[left + 1])
    }

    fn zero(&mut self, offset_bytes: u64, length_bytes: u64) -> Result<()> {
        self.image[offset_bytes as usize..][..length_bytes as usize].fill(0);
        Ok(())
    }
}

#[test]
fn a_hold_ends_under_a_stalled_sink_and_the_image_is_still_whole() {
    let folder = tempfile::tempdir().unwrap();
    let options = CreateOptions::new().kdf_time(Duration::ZERO).kdf_memory_bytes(64 << 10);
    let secret = Secret::passphrase("open sesame").unwrap();
    let volume = options.size_bytes(1 << 20).create(folder.path().join("v"), &secret).unwrap();
    volume.write_at(0, &[9; 4]).unwrap();
    // One in the first pass, one in the second, and one under the hold.
    let mut sink = Meddler { volume: &volume, image: Vec::new(), writes_left: 3 };
    assert_eq!(volume.export(&mut sink, false).unwrap().bytes, 0);
    assert_eq!(sink.image[..4], [1, 2, 3, 9]);
    assert!(sink.image[4..].iter().all(|&byte| byte == 0));
}
