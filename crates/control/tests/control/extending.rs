//! A program's own requests: secrets, byte streams, progress and cancelling.

use std::os::unix::fs::FileExt;
use std::sync::{Arc, mpsc};
use std::{fs, thread};

use flexcrypt::{Error, ErrorKind, Result, Secret};
use flexcrypt_control::requests::{AddMirror, Check, DetachCounter, Repair};
use flexcrypt_control::{
    Control, Observer, Operation, Progress, Request, Service, Session, Task, serve,
};
use serde::{Deserialize, Serialize};

use crate::rig::{PATIENCE, Rig, secret};

/// Streams the volume, and answers with the lengths of the lent secrets.
#[derive(Serialize, Deserialize)]
struct Dump;

impl Request for Dump {
    const NAME: &str = "dump";
    const WRITES: bool = false;
    const NEEDS_SECRET: bool = true;
    type Reply = Vec<usize>;
}

#[derive(Serialize, Deserialize)]
struct Endless;

impl Request for Endless {
    const NAME: &str = "endless";
    const WRITES: bool = false;
    type Reply = ();
}

struct Collect(Vec<u8>);

impl Observer for Collect {
    fn data(&mut self, bytes: &[u8]) -> Result<()> {
        self.0.extend(bytes);
        Ok(())
    }
}

struct OnProgress<F>(F);

impl<F: FnMut(Progress) -> Result<()>> Observer for OnProgress<F> {
    fn progress(&mut self, progress: Progress) -> Result<()> {
        self.0(progress)
    }
}

#[test]
fn a_stream_is_sent_only_to_a_client_that_proved_the_secret() {
    let rig = Rig::new();
    let image: Vec<u8> = (0..4 << 20).map(|at: u32| (at % 251) as u8).collect();
    rig.volume.write_at(0, &image).unwrap();
    let service = Service::new(rig.volume.clone()).handle(|Dump, job| {
        let mut all = vec![0; 4 << 20];
        job.volume().read_at(0, &mut all)?;
        job.send(&all)?;
        Ok(job.lent_secrets().map(|secret| secret.expose_bytes().len()).collect())
    });
    let _control = service.serve().unwrap();

    let (mut session, mut received) = (rig.session(), Collect(Vec::new()));
    let longest = Arc::new(Secret::key(&vec![7; Secret::MAX_BYTES]).unwrap());
    assert_eq!(session.prove(longest.clone()).unwrap_err().kind(), ErrorKind::WrongSecret);
    session.lend(longest).unwrap();
    assert_eq!(session.call_with(Dump, &mut received).unwrap_err().kind(), ErrorKind::WrongSecret);
    assert!(received.0.is_empty());

    session.prove(secret()).unwrap();
    assert_eq!(session.call_with(Dump, &mut received).unwrap(), [Secret::MAX_BYTES]);
    assert!(received.0 == image);
    assert_eq!(rig.session().call(DetachCounter).unwrap_err().kind(), ErrorKind::WrongSecret);
}

/// Also gives news of each `Endless` that has ended.
fn serve_endless(rig: &Rig) -> (Control, mpsc::Receiver<()>) {
    let (ended, news) = mpsc::channel();
    let service = Service::new(rig.volume.clone()).handle(move |Endless, job| {
        loop {
            job.progress(Task::Other, 1, 2).inspect_err(|_| ended.send(()).unwrap())?;
            thread::yield_now();
        }
    });
    (service.serve().unwrap(), news)
}

#[test]
fn a_request_ends_when_its_client_leaves() {
    let rig = Rig::new();
    let (_control, news) = serve_endless(&rig);
    let mut leave = OnProgress(|progress: Progress| {
        assert_eq!((progress.done_bytes, progress.total_bytes), (1, 2));
        Err(Error::new(ErrorKind::Io, "enough"))
    });
    let mut session = rig.session();
    assert_eq!(session.call_with(Endless, &mut leave).unwrap_err().to_string(), "enough");
    news.recv_timeout(PATIENCE).unwrap();
    assert!(session.call(Check).is_err() && rig.session().call(Check).unwrap().clean);
}

#[test]
fn a_server_stops_in_spite_of_busy_and_idle_clients() {
    let rig = Rig::new();
    let (control, news) = serve_endless(&rig);
    let (mut control, _idle) = (Some(control), rig.session());
    let mut stop = OnProgress(|_| {
        drop(control.take());
        Ok(())
    });
    let error = rig.session().call_with(Endless, &mut stop).unwrap_err();
    assert!(error.to_string().contains("is stopping"), "{error}");
    news.try_recv().unwrap();
    assert_eq!(Arc::strong_count(&rig.volume), 1);
}

#[test]
fn a_check_can_be_cancelled() {
    let rig = Rig::new();
    rig.volume.write_at(0, &vec![1; 4 << 20]).unwrap();
    let outcome = rig.volume.check(|done, _| Err(Error::new(ErrorKind::Io, done.to_string())));
    assert_eq!(outcome.unwrap_err().to_string(), (512 << 10).to_string());
}

#[test]
fn a_repair_can_be_cancelled() {
    struct Impatient;
    impl Observer for Impatient {
        fn progress(&mut self, _: Progress) -> Result<()> {
            Err(Error::new(ErrorKind::Io, "enough"))
        }
    }
    let rig = Rig::new();
    rig.volume.write_at(0, &vec![1; 4 << 20]).unwrap();
    let mut session = Session::local_service(Service::new(rig.volume.clone()), None);
    assert_eq!(session.call_with(Repair, &mut Impatient).unwrap_err().to_string(), "enough");
    assert!(session.call(Repair).unwrap().clean);
}

#[test]
fn an_unknown_request_is_named() {
    let rig = Rig::new();
    let _control = serve(rig.volume.clone()).unwrap();
    assert!(rig.session().call(Endless).unwrap_err().to_string().contains("\"endless\""));
}

#[test]
fn a_revised_repair_agrees_with_a_check_and_scans_nothing() {
    let rig = Rig::new();
    rig.volume.write_at(1 << 20, &vec![1; 1 << 20]).unwrap();
    (0..5).for_each(|block| write_damaged(&rig, block * 4096));
    let service = Service::new(rig.volume.clone()).handle(|request: Repair, job| {
        let (repaired, volume) = (request.run(job)?, job.volume());
        assert_eq!(repaired.damaged_bytes, 5 * 4096);
        volume.write_at(0, &[2; 4096])?;
        volume.zero(3 * 4096, 4096)?;
        let read_bytes = || volume.status().unwrap().io.store_read_bytes;
        let (before, revised) = (read_bytes(), repaired.revise(job));
        assert!(read_bytes() - before < 1 << 20);
        revised
    });
    let service = service.name_files(|ranges| vec![format!("{ranges:?}")]);
    let mut session = Session::local_service(service, None);
    let mut revised = session.call(Repair).unwrap();
    assert_eq!(revised.damaged_files, ["[4096..12288, 16384..20480]"]);
    assert_eq!(std::mem::take(&mut revised.mended_copies), 2);
    assert_eq!(format!("{revised:?}"), format!("{:?}", session.call(Check).unwrap()));
}

fn write_damaged(rig: &Rig, offset_bytes: u64) {
    let path = rig.at("v").as_path().unwrap().to_owned();
    let before = fs::read(&path).unwrap();
    rig.volume.write_at(offset_bytes, &[1; 4096]).unwrap();
    let after = fs::read(&path).unwrap();
    // Until a commit, nothing else is written.
    let at = before.iter().zip(&after).rposition(|(a, b)| a != b).unwrap();
    fs::File::options()
        .write(true)
        .open(&path)
        .unwrap()
        .write_all_at(&[!after[at]], at as u64)
        .unwrap();
}

#[test]
fn a_check_names_the_damaged_files() {
    let rig = Rig::new();
    write_damaged(&rig, 8192);
    let service = Service::new(rig.volume.clone());
    let _control = service.name_files(|ranges| vec![format!("{ranges:?}")]).serve().unwrap();
    assert_eq!(rig.session().call(Check).unwrap().damaged_files, ["[8192..12288]"]);
}

#[test]
fn a_mirror_goes_only_to_the_file_that_the_client_meant() {
    let rig = Rig::new();
    let _control = serve(rig.volume.clone()).unwrap();
    let path = |name: &str| rig.at(name).as_path().unwrap().to_owned();
    let ask = |name: &str| AddMirror::new(Some("chacha8"), Some(&rig.at(name)), true).unwrap();
    fs::create_dir(path("dir")).unwrap();
    fs::write(path("dir/old"), "scrap").unwrap();
    let requests = ["dir/old", "dir/new", "dir/missing"].map(ask);

    // The server sees another folder there, as it would from another mount namespace.
    fs::rename(path("dir"), path("elsewhere")).unwrap();
    fs::create_dir(path("dir")).unwrap();
    let precious = ["dir/old", "dir/new"].map(path);
    precious.iter().for_each(|file| fs::write(file, "my thesis").unwrap());
    for request in requests {
        let error = rig.session().call(request).unwrap_err();
        assert!(error.to_string().contains("both see"), "{error}");
    }
    assert!(precious.iter().all(|file| fs::read(file).unwrap() == b"my thesis"));
    assert_eq!(rig.session().call(ask("dir/missing")).unwrap().state.regions.len(), 2);
}
