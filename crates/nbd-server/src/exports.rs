//! The volume as clients see it: one disk, under the empty name and under each cipher's.

use std::sync::Arc;

use flexcrypt::{Volume, ciphers};
use flexcrypt_blockdev::{Disk, VolumeDisk};
use flexcrypt_policy::Policy;

/// A disk under the name by which clients ask for it.
pub struct NbdExport {
    /// Empty for the default export.
    pub name: String,
    /// The storage behind the name.
    pub disk: Arc<dyn Disk>,
    /// If set, the export is not listed, and a client that asks for it is told this.
    pub refusal: Option<String>,
}

impl NbdExport {
    /// An export that any client may open.
    pub fn new(name: &str, disk: Arc<dyn Disk>) -> Self {
        Self { name: name.to_owned(), disk, refusal: None }
    }
}

/// The default export, then one for each cipher.
pub fn all(disk: VolumeDisk, policy: Option<&Policy>) -> Vec<NbdExport> {
    let named = ciphers::all().map(|info| NbdExport {
        name: info.name.to_owned(),
        disk: Arc::new(disk.under(info.name)),
        refusal: objection(info.name, disk.volume(), policy)
            .map(|objection| format!("{objection}; `nbdinfo --list` shows the other exports")),
    });
    [NbdExport::new("", Arc::new(disk.clone()))].into_iter().chain(named).collect()
}

fn objection(cipher: &str, volume: &Volume, policy: Option<&Policy>) -> Option<String> {
    if !volume.can_use(cipher) {
        return Some(format!(
            "{cipher} stores extra bytes, and the volume was created without --expansion"
        ));
    }
    policy?.objection(cipher)
}
