//! Disconnecting a device of ours, which its server takes as the sign to close.

use flexcrypt::{Error, ErrorKind, Result};

use crate::driver::require_privilege;
use crate::{AttachRecord, Device, name};

/// Returns once the volume is closed.
pub fn detach(device: Device) -> Result<()> {
    require_privilege("detaching")?;
    let Some(owner) = device.owner() else {
        tracing::warn!("{device} is not attached");
        // Its last server may still be closing.
        return AttachRecord::all_of(device)
            .filter(AttachRecord::is_served)
            .try_for_each(AttachRecord::wait);
    };
    let Some(record) = AttachRecord::find(device, owner)? else {
        let problem = format!(
            "FlexCrypt does not serve {device}; detach it with the program that attached it, or \
             unmount it if it was detached by force"
        );
        return Err(Error::new(ErrorKind::Io, problem));
    };
    if record.is_served() {
        device.release()?;
        record.wait()?;
        device.wait_until_free_of(owner);
        return Ok(());
    }

    // Requests to a dead server wait for ever, and an unmount with them. So mounted or not:
    name::remove_all_of(device);
    device.remove()?;
    if !device.wait_until_free_of(owner) {
        let problem = format!("the server of {device} has died, and it is in use; unmount it");
        return Err(Error::new(ErrorKind::InUse, problem));
    }
    tracing::warn!("the server of {device} had died; the volume recovers when it is next opened");
    record.remove();
    Ok(())
}

/// For the last step of a shutdown: syncs and disconnects a device even if it is in use, and waits
/// for its volume to close.
pub fn detach_by_force(device: Device) -> Result<()> {
    let Some(owner) = device.owner() else { return Ok(()) };
    let record = AttachRecord::find(device, owner)?;
    device.force()?;
    record.map_or(Ok(()), AttachRecord::wait)
}
