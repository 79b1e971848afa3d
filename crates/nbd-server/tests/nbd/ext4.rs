//! A real filesystem on the volume, through nbdfuse and a loop device, with the server killed
//! under load. It needs root, `/dev/fuse` and loop devices.

use std::fs::{self, File};
use std::process::Stdio;

use crate::program::{CREATE, Folder, Process};
use crate::{MIB, noise, wait_until};

/// The volume as the loop device `$uri` of the scripts here, which is undone when dropped.
struct Attached<'a> {
    folder: &'a Folder,
    device: String,
    _nbdfuse: Process,
}

impl<'a> Attached<'a> {
    fn new(folder: &'a Folder, uri: &str) -> Self {
        folder.run("", "mkdir -p fuse mount; rm -f nbdfuse.pid");
        let mut nbdfuse = folder.script(uri, r#"exec nbdfuse -P nbdfuse.pid fuse/disk "$uri""#);
        let mut nbdfuse = Process(nbdfuse.stderr(Stdio::null()).spawn().unwrap());
        wait_until("nbdfuse is ready", || {
            assert!(nbdfuse.0.try_wait().unwrap().is_none(), "nbdfuse is missing or failed");
            folder.path("nbdfuse.pid").exists()
        });
        let mut attached = Self { folder, device: String::new(), _nbdfuse: nbdfuse };
        let losetup = "losetup --find --show --direct-io=on --sector-size 4096 fuse/disk";
        attached.device = folder.run("", losetup).trim().to_owned();
        attached
    }

    #[track_caller]
    fn run(&self, script: &str) {
        self.folder.run(&self.device, script);
    }
}

impl Drop for Attached<'_> {
    fn drop(&mut self) {
        let undo = r#"umount mount || umount --lazy mount || true
            losetup --detach "$uri" || true
            for _ in $(seq 100); do umount fuse && exit; sleep 0.1; done
            umount --lazy fuse"#;
        let _ = self.folder.script(&self.device, undo).output();
    }
}

fn can_mount() -> bool {
    let opens = |path| File::options().read(true).write(true).open(path).is_ok();
    rustix::process::geteuid().is_root() && opens("/dev/fuse") && opens("/dev/loop-control")
}

#[test]
#[ignore = "needs root"]
fn ext4_is_clean_and_keeps_synced_files_after_kills_under_load_as_root() {
    assert!(can_mount(), "this needs root, /dev/fuse and loop devices");
    let folder = Folder::new();
    let mut served = folder.serve(&format!("{CREATE} 160M"));
    let mut disk = Attached::new(&folder, &served.uri);
    disk.run(r#"mkfs.ext4 -q -b 4096 "$uri""#);

    for round in 0..3 {
        fs::write(folder.path(&format!("kept{round}")), noise(round, 3 * MIB + 17)).unwrap();
        disk.run(r#"mount -o discard "$uri" mount; cp kept? mount; sync -f mount; : >progress"#);
        let load = r#"for ((i = 0; ; i++)); do
                mkdir -p mount/$((i % 7))
                cp kept0 mount/$((i % 7))/big$((i % 2))
                head -c $((i * 997 % 50000)) kept0 >mount/$((i % 7))/small$i
                sync mount/$((i % 7))/small$i
                rm -rf mount/$(((i + 3) % 7))
                echo >>progress
            done"#;
        let mut load = Process(folder.script("", load).stderr(Stdio::null()).spawn().unwrap());
        wait_until("the load is under way", || {
            assert!(load.0.try_wait().unwrap().is_none(), "the load failed before the kill");
            fs::metadata(folder.path("progress")).unwrap().len() >= 10 + 7 * round
        });
        served.kill();
        wait_until("the load has failed", || load.0.try_wait().unwrap().is_some());
        drop(disk);

        served = folder.serve("");
        disk = Attached::new(&folder, &served.uri);
        // Mounting replays the journal. After that, e2fsck must find nothing to mend.
        disk.run(
            r#"dumpe2fs -h "$uri" | grep needs_recovery
               mount "$uri" mount
               for file in kept?; do cmp $file mount/$file; done
               umount mount
               e2fsck -fn "$uri""#,
        );
    }
    drop(disk);
    served.stop();
}
