//! The machine's last process, once systemd has moved the old root to `/oldroot`.

use std::time::Duration;

use flexcrypt_attach::{detach, detach_by_force, named_devices};
use rustix::mount::{MountFlags, UnmountFlags, mount_remount, unmount};
use rustix::system::{RebootCommand, reboot};

const OLD_ROOT: &str = "/oldroot";

/// Closes every volume, and then does what `verb` says. The first process must never exit.
pub fn shut_down(verb: &str) -> ! {
    // This leaves the filesystem clean even if something keeps it mounted.
    let _ = mount_remount(OLD_ROOT, MountFlags::RDONLY, "");
    if let Err(error) = unmount(OLD_ROOT, UnmountFlags::DETACH) {
        tracing::warn!("cannot unmount the root filesystem: {error}");
    }
    // One volume may be the store of another, so this goes round for as long as any lets go.
    while named_devices().any(|(link, device)| detach(device).is_ok() && !link.is_symlink()) {}
    for (_, device) in named_devices() {
        if let Err(error) = detach_by_force(device) {
            tracing::error!("{error}");
        }
    }
    rustix::fs::sync();
    let commands = match verb {
        "poweroff" => [RebootCommand::PowerOff, RebootCommand::Halt],
        "halt" => [RebootCommand::Halt; 2],
        "kexec" => [RebootCommand::Kexec, RebootCommand::Restart],
        _ => [RebootCommand::Restart; 2],
    };
    loop {
        commands.into_iter().for_each(|command| _ = reboot(command));
        std::thread::sleep(Duration::from_secs(1));
    }
}
