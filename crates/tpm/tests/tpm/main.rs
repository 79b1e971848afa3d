//! The TPM counter against swtpm, directly and through a hostile proxy.

mod addresses;
mod busy;
mod format;
mod hostile;
mod lifecycle;
mod proxy;
mod swtpm;

use flexcrypt_core::{CounterValue, Result};

fn value(version: u8) -> CounterValue {
    CounterValue { volume_id: [7; 16], version: version.into(), digest: [version; 32] }
}

#[track_caller]
fn fails<T>(result: Result<T>, message: &str) {
    let error = result.err().expect("it should fail").to_string();
    assert!(error.contains(message), "expected {message:?} in {error:?}");
}
