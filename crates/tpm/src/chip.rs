//! One conversation with a TPM: its sessions, its keys and its hierarchies.
//!
//! Whatever a conversation loads is flushed when it ends. What a killed process left behind is
//! flushed once the TPM runs out of room.

use std::io::Read;
use std::time::Duration;

use bytes::Buf;
use flexcrypt_core::{Error, ErrorKind};
use rustix::fs::{Mode, OFlags};
use zeroize::Zeroizing;

use crate::address::{ENDORSEMENT_OPTION, OWNER_OPTION, TpmAddress};
use crate::fault::{TpmError, TpmResult, code};
use crate::sealed::is_sealed_by_us;
use crate::session::{
    Entity, HmacSession, Salt, SecretBytes, Sha256Digest, TpmCommand, random, sha256,
};
use crate::transport::Tcti;
use crate::wire::{self, Marshal, NO_SESSIONS, Op, SESSIONS, SHA256, take_sized};

const NULL_HANDLE: u32 = 0x4000_0007;
const FIRST_LOADED_SESSION: u32 = 0x0200_0000;
const FIRST_TRANSIENT_OBJECT: u32 = 0x8000_0000;
const CAPABILITY_HANDLES: u32 = 1;
const CAPABILITY_PROPERTIES: u32 = 6;
const NV_WRITE_RECOVERY: u32 = 0x212;
const HMAC_SESSION: u8 = 0;
const POLICY_SESSION: u8 = 1;

pub(crate) const NULL_ALGORITHM: u16 = 0x0010;
const ECC: u16 = 0x0023;
const NIST_P256: u16 = 0x0003;
const AES_128_CFB: [u8; 6] = [0x00, 0x06, 0x00, 0x80, 0x00, 0x43];
/// fixedTPM, fixedParent, sensitiveDataOrigin, userWithAuth, noDA, restricted and decrypt.
const STORAGE_KEY: u32 = 0x0003_0472;

const MAX_PASSWORD_BYTES: usize = 64;

pub(crate) struct TpmHierarchy {
    pub entity: Entity,
    pub password: SecretBytes,
    /// The option that gives the password, if one can.
    option: Option<&'static str>,
}

impl TpmHierarchy {
    pub fn owner(address: &TpmAddress) -> TpmResult<Self> {
        Self::new(0x4000_0001, OWNER_OPTION, address.owner_auth_file.as_deref())
    }

    pub fn endorsement(address: &TpmAddress) -> TpmResult<Self> {
        Self::new(0x4000_000b, ENDORSEMENT_OPTION, address.endorsement_auth_file.as_deref())
    }

    fn new(handle: u32, option: &'static str, file: Option<&str>) -> TpmResult<Self> {
        let password = file.map(read_password).transpose()?.unwrap_or_default();
        Ok(Self {
            entity: Entity { handle, name: handle.to_be_bytes().into() },
            password,
            option: Some(option),
        })
    }

    /// For a use that has no way to be given one.
    pub fn without_password(self) -> Self {
        Self { option: None, ..self }
    }

    /// Names the password as the cause of `fault`, if it is.
    pub fn blame(&self, fault: TpmError) -> TpmError {
        let TpmError::Refused(code::BAD_AUTH) = fault else { return fault };
        let Some(option) = self.option else {
            let message = "the TPM has an owner password, and a key slot needs it to have none; \
                           clear that with `tpm2_changeauth -c owner -p PASSWORD`";
            return TpmError::other(ErrorKind::Io, message);
        };
        let name = option.trim_end_matches("-auth-file");
        let message = format!(
            "the TPM's {name} password is missing or wrong; put it in the file that \
             `,{option}=PATH` names in the counter's address"
        );
        TpmError::other(ErrorKind::Io, message)
    }
}

fn read_password(path: &str) -> TpmResult<SecretBytes> {
    // Room for a newline and one byte too many, so that the buffer never moves.
    let limit = MAX_PASSWORD_BYTES + 2;
    let mut password = Zeroizing::new(Vec::with_capacity(2 * limit));
    rustix::fs::open(path, OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty())
        .map_err(std::io::Error::from)
        .and_then(|fd| std::fs::File::from(fd).take(limit as u64).read_to_end(&mut password))
        .map_err(|e| {
            TpmError::Final(Error::io(format_args!("read the TPM password in {path}"), e))
        })?;
    password.pop_if(|last| *last == b'\n');
    if password.len() > MAX_PASSWORD_BYTES {
        let message =
            format!("{path} is no TPM password: those have {MAX_PASSWORD_BYTES} bytes at most");
        return Err(TpmError::other(ErrorKind::InvalidInput, message));
    }
    Ok(password)
}

/// A loaded P-256 key that the TPM derives from a hierarchy's seed, the same every time.
pub(crate) struct SaltKey {
    pub entity: Entity,
    x: [u8; 32],
    y: [u8; 32],
}

impl SaltKey {
    pub fn fingerprint(&self) -> Sha256Digest {
        sha256(&[&self.x, &self.y])
    }

    /// Its `TPMT_PUBLIC` up to the point. The policy, which nothing satisfies, marks it as ours.
    fn template() -> Marshal {
        let head = Marshal::default().u16(ECC).u16(SHA256).u32(STORAGE_KEY);
        let head = head.sized(&sha256(&[b"FlexCrypt TPM salt key"])).bytes(&AES_128_CFB);
        head.u16(NULL_ALGORITHM).u16(NIST_P256).u16(NULL_ALGORITHM)
    }

    fn parse(handle: u32, public: &[u8]) -> TpmResult<Self> {
        let mut point = public.strip_prefix(&*Self::template().0).ok_or(TpmError::Untrusted)?;
        let mut coordinate = || -> TpmResult<[u8; 32]> {
            let (bytes, mut padded) = (take_sized(&mut point)?, [0; 32]);
            let zeros = padded.len().checked_sub(bytes.len()).ok_or(TpmError::Untrusted)?;
            padded[zeros..].copy_from_slice(bytes);
            Ok(padded)
        };
        Ok(Self { entity: Entity::object(handle, public), x: coordinate()?, y: coordinate()? })
    }
}

pub(crate) struct Tpm<'a> {
    transport: &'a mut dyn Tcti,
    loaded: Vec<u32>,
}

impl<'a> Tpm<'a> {
    pub fn new(transport: &'a mut dyn Tcti) -> Self {
        Self { transport, loaded: Vec::new() }
    }

    /// Runs a command outside any session. Its reply may be forged.
    pub fn ask(&mut self, op: Op, body: Marshal) -> TpmResult<Vec<u8>> {
        let command = wire::frame(NO_SESSIONS, op as u32, &body.0);
        let frame = self.transport.exchange(&command).map_err(TpmError::Lost)?;
        Ok(wire::reply_body(NO_SESSIONS, &frame)?.to_vec())
    }

    /// Runs a command in `session`, and returns the verified parameters of its reply.
    pub fn run(&mut self, session: &mut HmacSession, request: &TpmCommand) -> TpmResult<Vec<u8>> {
        let frame = self.transport.exchange(&session.seal(request)?).map_err(TpmError::Lost)?;
        let mut reply = wire::reply_body(SESSIONS, &frame)?;
        if matches!(request.op, Op::CreatePrimary | Op::Load) {
            self.loaded.push(reply.try_get_u32()?);
        }
        Ok(session.verify(request, reply)?.to_vec())
    }

    /// With a key, the session shares a secret with the TPM that holds it.
    pub fn start_session(&mut self, key: Option<&SaltKey>) -> TpmResult<HmacSession> {
        self.start(HMAC_SESSION, key)
    }

    pub fn start_policy_session(&mut self, key: &SaltKey) -> TpmResult<HmacSession> {
        self.start(POLICY_SESSION, Some(key))
    }

    /// The handle of the object that the last command loaded.
    pub fn last_loaded(&self) -> u32 {
        *self.loaded.last().expect("`run` noted the new object")
    }

    fn start(&mut self, kind: u8, key: Option<&SaltKey>) -> TpmResult<HmacSession> {
        let salt = key.map(|key| Salt::for_key(&key.x, &key.y)).transpose()?;
        let our_nonce = random()?;
        let body = Marshal::default().u32(key.map_or(NULL_HANDLE, |key| key.entity.handle));
        let body = body.u32(NULL_HANDLE).sized(&our_nonce);
        let body = body.sized(salt.as_ref().map_or(&[], |salt| &salt.point));
        let body = body.u8(kind).bytes(&AES_128_CFB).u16(SHA256);
        let reply = self.ask(Op::StartAuthSession, body)?;
        let mut reply = &reply[..];
        let handle = reply.try_get_u32()?;
        self.loaded.push(handle);
        let tpm_nonce = take_sized(&mut reply)?.try_into().map_err(|_| TpmError::Untrusted)?;
        Ok(HmacSession::new(handle, our_nonce, tpm_nonce, salt.as_ref()))
    }

    /// The key of `hierarchy`. The hierarchy's password is proved in a session salted to `guard`.
    pub fn derive_key(
        &mut self,
        hierarchy: &TpmHierarchy,
        guard: Option<&SaltKey>,
    ) -> TpmResult<SaltKey> {
        let mut session = self.start_session(guard)?;
        let template = SaltKey::template().sized(&[]).sized(&[]);
        // No authValue or data; the template; no outside data; no PCRs.
        let parameters = Marshal::default().sized(&[0; 4]).sized(&template.0).sized(&[]).u32(0);
        let request = TpmCommand {
            op: Op::CreatePrimary,
            entities: &[&hierarchy.entity],
            auth: &hierarchy.password,
            secret: None,
            parameters: &parameters.0,
        };
        let reply = self.run(&mut session, &request).map_err(|fault| hierarchy.blame(fault))?;
        let handle = self.last_loaded();
        self.flush(session.handle);
        SaltKey::parse(handle, take_sized(&mut &reply[..])?)
    }

    /// Whether `handle` exists, on the word of the TPM that `session` is salted to.
    pub fn has(&mut self, session: &mut HmacSession, handle: u32) -> TpmResult<bool> {
        let query = handle_query(handle, 1);
        let request = TpmCommand::public(Op::GetCapability, &[], &query.0);
        Ok(handle_list(&self.run(session, &request)?)?.contains(&handle))
    }

    /// Frees leftovers, if `fault` says that they are in the way. Behind a resource manager there
    /// are none. Without one, a session that is loaded during our turn has lost its program.
    pub fn make_room(&mut self, fault: &TpmError) -> TpmResult<()> {
        let first = match fault {
            TpmError::Refused(code::SESSION_MEMORY) => FIRST_LOADED_SESSION,
            TpmError::Refused(code::OBJECT_MEMORY) => FIRST_TRANSIENT_OBJECT,
            _ => return Ok(()),
        };
        for handle in handle_list(&self.ask(Op::GetCapability, handle_query(first, 64))?)? {
            if first == FIRST_LOADED_SESSION || self.is_our_key(handle) {
                self.flush(handle);
            }
        }
        Ok(())
    }

    /// The time between writes that the TPM asks for, if it names one. The reply may be forged.
    pub fn write_recovery(&mut self) -> Option<Duration> {
        let query = Marshal::default().u32(CAPABILITY_PROPERTIES).u32(NV_WRITE_RECOVERY).u32(1);
        let reply = self.ask(Op::GetCapability, query).ok()?;
        // After the flag for more, the capability and the count. A TPM that lacks the property
        // gives the next one.
        let mut reply = reply.get(9..)?;
        let (property, millis) = (reply.try_get_u32().ok()?, reply.try_get_u32().ok()?);
        (property == NV_WRITE_RECOVERY && millis > 0).then(|| Duration::from_millis(millis.into()))
    }

    fn is_our_key(&mut self, handle: u32) -> bool {
        let reply = self.ask(Op::ReadPublic, Marshal::default().u32(handle)).unwrap_or_default();
        take_sized(&mut &reply[..])
            .is_ok_and(|public| SaltKey::parse(handle, public).is_ok() || is_sealed_by_us(public))
    }

    pub fn flush(&mut self, handle: u32) {
        self.loaded.retain(|&loaded| loaded != handle);
        // A failure costs a slot until `make_room` runs, and changes no outcome.
        let _ = self.ask(Op::FlushContext, Marshal::default().u32(handle));
    }
}

impl Drop for Tpm<'_> {
    fn drop(&mut self) {
        while let Some(&handle) = self.loaded.last() {
            self.flush(handle);
        }
    }
}

fn handle_query(first: u32, count: u32) -> Marshal {
    Marshal::default().u32(CAPABILITY_HANDLES).u32(first).u32(count)
}

fn handle_list(mut reply: &[u8]) -> TpmResult<Vec<u32>> {
    let (_more, _capability, count) =
        (reply.try_get_u8()?, reply.try_get_u32()?, reply.try_get_u32()?);
    (0..count).map(|_| Ok(reply.try_get_u32()?)).collect()
}
