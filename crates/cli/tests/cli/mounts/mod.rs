//! `mount` and `unmount`, through the kernel's FUSE.

mod commands;
mod frozen;
mod full_host;
mod host;
mod image;
mod lifetime;
mod slips;
mod snapshots;
mod space;
mod system;

use std::fs::File;
use std::io::Write;

use rustix::process::{Pid, Signal, kill_process};

use crate::rig::{CHEAP, PW, Rig, expect};
use crate::wait::{ask_until, wait_for_exit};

/// The volume `v` on the folder `m`. It is taken off when this is dropped, even after a failure.
struct Mounted<'a> {
    rig: &'a Rig,
    pid: Pid,
}

impl<'a> Mounted<'a> {
    #[track_caller]
    fn new(rig: &'a Rig, options: &str) -> Self {
        rig.ok(&format!("mount v m {PW} --log log {options}"));
        Self::found(rig)
    }

    #[track_caller]
    fn create(rig: &'a Rig, options: &str) -> Self {
        Self::new(rig, &format!("--create 64M {CHEAP} {options}"))
    }

    #[track_caller]
    fn found(rig: &'a Rig) -> Self {
        let pid = rig.json("status v")["served_by"].as_i64().unwrap();
        Self { rig, pid: Pid::from_raw(pid as i32).unwrap() }
    }

    #[track_caller]
    fn unmount(self) {
        self.unmount_with(0, "");
    }

    #[track_caller]
    fn unmount_with(self, code: i32, message: &str) {
        // A child of another test holds this process's descriptors until its exec.
        let mut last = None;
        ask_until(|| {
            last.insert(self.rig.command("unmount m").output().unwrap()).status.code() != Some(6)
        });
        expect(last.unwrap(), code, message);
        assert!(!is_mounted(self.rig));
    }

    /// Returns once the process has let go of everything.
    fn signal(&self, signal: Signal) {
        kill_process(self.pid, signal).unwrap();
        wait_for_exit(self.pid);
    }
}

impl Drop for Mounted<'_> {
    fn drop(&mut self) {
        let _ = self.rig.command("unmount m --force").output();
    }
}

fn is_mounted(rig: &Rig) -> bool {
    let folder = rig.path("").canonicalize().unwrap().join("m");
    let table = std::fs::read("/proc/self/mountinfo").unwrap();
    String::from_utf8_lossy(&table).contains(&format!(" {} ", folder.display()))
}

fn write_durably(rig: &Rig, name: &str, content: &[u8]) {
    let mut file = File::create(rig.path(name)).unwrap();
    file.write_all(content).unwrap();
    file.sync_all().unwrap();
}
