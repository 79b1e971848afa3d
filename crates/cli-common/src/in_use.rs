//! Saying who has a volume open.

use flexcrypt::{Error, ErrorKind, Location};
use flexcrypt_control::Session;
use flexcrypt_control::requests::GetStatus;

/// Has an error for a volume in use name the process and the mount point, if that will tell.
pub fn name_user(location: &Location, error: Error) -> Error {
    let find = || Some(Session::find(location).ok()??.call(GetStatus).ok()?.state);
    let state = (error.kind() == ErrorKind::InUse).then(find).flatten();
    let Some((process, folder)) = state.and_then(|it| Some((it.served_by?, it.mounted_on))) else {
        return error;
    };
    let rest = match folder.map(Location::from) {
        Some(folder) => {
            format!(", which has it mounted on {folder}; run `flexcrypt unmount {folder}` first")
        }
        None => "; stop that program first".into(),
    };
    Error::new(ErrorKind::InUse, format!("{location} is in use by process {process}{rest}"))
}
