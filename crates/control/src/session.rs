//! The client's side: one way to a volume, whichever process has it open.

use std::io;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use flexcrypt::{Error, ErrorKind, Header, Location, Result, Secret};

use crate::job::Client;
use crate::requests::{GetStatus, HeaderReport};
use crate::wire::{self, Tag};
use crate::{Control, Job, Observer, Request, Service, address, patience};

/// Runs requests on one volume, one at a time.
pub struct Session(SessionKind);

enum SessionKind {
    Served(UnixStream),
    // The socket must go before the volume does.
    Local { control: Option<Control>, service: Arc<Service>, client: Client },
}

impl Session {
    /// Connects to the process of this user that serves the volume at `location`, if there is one.
    pub fn find(location: &Location) -> Result<Option<Self>> {
        // Opening the store says better why it cannot be found.
        let stores = location.identities().unwrap_or_default();
        for (rank, store) in stores.into_iter().enumerate() {
            for stream in address::servers(store) {
                if let Some(mut session) = Self::greet(stream)?
                    && (rank == 0 || session.is_for(location)?)
                {
                    return Ok(Some(session));
                }
            }
        }
        Ok(None)
    }

    /// One for each store that a process of this user serves.
    pub fn all() -> impl Iterator<Item = Result<Self>> {
        address::all_servers().filter_map(|stream| Self::greet(stream).transpose())
    }

    /// Runs requests in this process. `secret` is the one that opened the volume, if any request
    /// will need it.
    pub fn local_service(service: Service, secret: Option<Arc<Secret>>) -> Self {
        let service = Arc::new(service);
        let client = Client { proved: secret, ..Client::default() };
        Self(SessionKind::Local { control: None, service, client })
    }

    /// Whether another process has the volume open.
    pub fn is_served(&self) -> bool {
        matches!(self.0, SessionKind::Served(_))
    }

    /// Lets other commands reach a volume that this session has open, as during a long wait.
    pub fn share(&mut self) -> Result<()> {
        if let SessionKind::Local { control: control @ None, service, .. } = &mut self.0 {
            *control = Some(Control::start(service.clone())?);
        }
        Ok(())
    }

    /// Proves the volume's secret, for the requests that need it.
    pub fn prove(&mut self, secret: Arc<Secret>) -> Result<()> {
        match &mut self.0 {
            SessionKind::Served(stream) => send_secret(stream, Tag::Proof, &secret),
            SessionKind::Local { service, client, .. } => {
                service.volume.verify_secret(&secret).map(|_| client.proved = Some(secret))
            }
        }
    }

    /// Hands later requests a further secret, such as a new passphrase. There can be 32.
    pub fn lend(&mut self, secret: Arc<Secret>) -> Result<()> {
        match &mut self.0 {
            SessionKind::Served(stream) => send_secret(stream, Tag::Loan, &secret),
            SessionKind::Local { client, .. } => client.lend(secret),
        }
    }

    /// Runs a request, and waits for its reply.
    pub fn call<R: Request>(&mut self, request: R) -> Result<R::Reply> {
        self.call_with(request, &mut ())
    }

    /// Like [`call`](Self::call), and tells `observer` what happens meanwhile. If that cancels the
    /// request, the session takes no more of them.
    pub fn call_with<R: Request>(
        &mut self,
        request: R,
        observer: &mut dyn Observer,
    ) -> Result<R::Reply> {
        // Encoded on both ways, so that they cannot come to differ.
        let payload = wire::join_request(R::NAME, &wire::to_json(&request)?);
        Tag::Request.must_hold(payload.len())?;
        let reply = match &self.0 {
            SessionKind::Served(stream) => exchange(stream, Tag::Request, &payload, observer)?,
            SessionKind::Local { service, client, .. } => {
                let (name, json) = wire::split_request(&payload)?;
                let mut job = Job { service, client, observer, is_served: false };
                service.answer(name, json, &mut job)?
            }
        };
        wire::from_json(&reply)
    }

    /// Closes the volume if this session has it open. Dropping does so too, but returns no error.
    pub fn close(self) -> Result<()> {
        let SessionKind::Local { control, service, .. } = self.0 else { return Ok(()) };
        drop(control);
        service.volume.close()
    }

    /// Gives nothing if the server hangs up, as one that is stopping does.
    pub(crate) fn greet(stream: UnixStream) -> Result<Option<Self>> {
        patience::await_hello(&stream)?;
        let frame = match wire::read(&stream) {
            Err(error) if has_left(&error) => return Ok(None),
            frame => frame.map_err(broken)?,
        };
        match frame.tag {
            Tag::Hello if *frame.payload == wire::VERSION => {
                Ok(Some(Self(SessionKind::Served(stream))))
            }
            Tag::Failure => Err(wire::decode_error(&frame.payload)),
            _ => Err(wire::not_understood("another version of the protocol")),
        }
    }

    /// Only the first identity of a store is beyond doubt.
    fn is_for(&mut self, location: &Location) -> Result<bool> {
        Ok(self.call(GetStatus)?.header.id == HeaderReport::from(&Header::read(location)?).id)
    }
}

fn send_secret(stream: &UnixStream, tag: Tag, secret: &Secret) -> Result<()> {
    let payload = wire::encode_secret(secret);
    tag.must_hold(payload.len())?;
    exchange(stream, tag, &payload, &mut ()).map(drop)
}

fn exchange(
    stream: &UnixStream,
    tag: Tag,
    payload: &[u8],
    observer: &mut dyn Observer,
) -> Result<Vec<u8>> {
    let mut until_answered = || {
        wire::write(stream, tag, payload).map_err(broken)?;
        loop {
            patience::await_answer(stream);
            let frame = wire::read(stream).map_err(broken)?;
            match frame.tag {
                Tag::Progress => observer.progress(wire::from_json(&frame.payload)?)?,
                Tag::Data => observer.data(&frame.payload)?,
                Tag::Reply => return Ok(Ok(frame.payload.to_vec())),
                Tag::Failure => return Ok(Err(wire::decode_error(&frame.payload))),
                _ => return Err(wire::not_understood("it is no answer")),
            }
        }
    };
    // Hanging up cancels the request, and keeps its late answer from passing for the next one's.
    until_answered().inspect_err(|_| drop(stream.shutdown(Shutdown::Both)))?
}

fn has_left(error: &io::Error) -> bool {
    use io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
    matches!(error.kind(), BrokenPipe | ConnectionReset | UnexpectedEof)
}

fn broken(error: io::Error) -> Error {
    if !has_left(&error) {
        return Error::io("talk to the program that has the volume open", error);
    }
    let problem = "the program that had the volume open stopped before it answered; see \
                   `flexcrypt status`, and run the command again if need be";
    Error::new(ErrorKind::Io, problem)
}
