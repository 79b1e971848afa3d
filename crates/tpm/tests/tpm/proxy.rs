//! Someone on the bus, who sees each command and answers it as they please.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};
use std::thread;

use crate::swtpm::Swtpm;

pub const UNDEFINE: u32 = 0x122;
pub const DEFINE: u32 = 0x12a;
pub const CREATE_PRIMARY: u32 = 0x131;
pub const WRITE: u32 = 0x137;
pub const READ: u32 = 0x14e;
pub const FLUSH: u32 = 0x165;
pub const READ_PUBLIC: u32 = 0x169;
pub const GET_CAPABILITY: u32 = 0x17a;

/// Makes the reply to a command, with the TPM at hand. `None` hangs up.
type Plan = Box<dyn FnMut(&[u8], &mut UnixStream) -> Option<Vec<u8>> + Send>;

pub struct Proxy {
    pub target: String,
    plan: Arc<Mutex<Plan>>,
}

impl Proxy {
    pub fn before(tpm: &Swtpm) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let target = format!("swtpm:host=127.0.0.1,port={}", listener.local_addr().unwrap().port());
        let plan: Arc<Mutex<Plan>> = Arc::new(Mutex::new(Box::new(pass)));
        let (shared, socket) = (plan.clone(), tpm.path("tpm"));
        thread::spawn(move || {
            for mut client in listener.incoming().flatten() {
                let Ok(mut tpm) = UnixStream::connect(&socket) else { continue };
                while let Some(command) = frame(&mut client) {
                    let Some(reply) = shared.lock().unwrap()(&command, &mut tpm) else { break };
                    let _ = client.write_all(&reply);
                }
            }
        });
        Self { target, plan }
    }

    pub fn plan(
        &self,
        plan: impl FnMut(&[u8], &mut UnixStream) -> Option<Vec<u8>> + Send + 'static,
    ) {
        *self.plan.lock().unwrap() = Box::new(plan);
    }
}

pub fn pass(command: &[u8], tpm: &mut UnixStream) -> Option<Vec<u8>> {
    tpm.write_all(command).ok()?;
    frame(tpm)
}

/// The command code or response code.
pub fn code(frame: &[u8]) -> u32 {
    u32::from_be_bytes(frame[6..10].try_into().unwrap())
}

pub fn bare_reply(code: u32) -> Option<Vec<u8>> {
    Some([[0x80, 1, 0, 0, 0, 10].as_slice(), &code.to_be_bytes()].concat())
}

fn frame(stream: &mut impl Read) -> Option<Vec<u8>> {
    let mut frame = vec![0; 6];
    stream.read_exact(&mut frame).ok()?;
    frame.resize(u32::from_be_bytes(frame[2..].try_into().unwrap()) as usize, 0);
    stream.read_exact(&mut frame[6..]).ok()?;
    Some(frame)
}
