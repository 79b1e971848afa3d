//! The server with TLS, against libnbd, qemu and FlexCrypt's own client.

use std::io::Read;
use std::os::unix::net::UnixStream;
use std::process::Stdio;
use std::time::Duration;
use std::{fs, io, thread};

use flexcrypt::BlockDevice;
use flexcrypt_nbd::{NbdServer, ServerLimits};
use flexcrypt_nbd_client::{Client as Store, Mode, Uri};
use flexcrypt_nbd_wire::handshake::{option, reply};
use flexcrypt_nbd_wire::tls::TlsAcceptor;
use rustix::process::Signal;

use crate::client::{Client, export, option_bytes};
use crate::program::{CREATE, Folder, Process, expect};
use crate::{MIB, noise, wait_until};

/// `pki` is complete, `other` is a stranger's, `anonymous` has no client certificate, and
/// `stranger` trusts `pki` but has the client certificate of `other`.
fn folder_with_certificates() -> Folder {
    let folder = Folder::new();
    let make = concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts/make-certificates");
    let script = r#"for name in pki other; do "$make" $name localhost 127.0.0.1; done
        mkdir anonymous stranger; cp pki/ca-cert.pem anonymous; cp pki/ca-cert.pem other/client-* stranger"#;
    expect(folder.script("", script).env("make", make), 0);
    folder
}

/// Gives the process and its URI.
fn serve(folder: &Folder, place: &str) -> (Process, String) {
    let mut command = folder.server(&format!("{CREATE} 32M --tls-certificates pki {place}"));
    command.stderr(fs::File::create(folder.path("log")).unwrap());
    let mut process = Process(command.stdout(Stdio::piped()).spawn().unwrap());
    let uri = process.first_line();
    assert!(uri.starts_with("nbds"), "{uri:?}; log: {}", folder.log());
    (process, uri)
}

fn connect(uri: &str) -> io::Result<Store> {
    Store::connect(&uri.parse::<Uri>().unwrap().resolve()?, Mode::ReadWrite)
}

/// A command that has qemu copy the disk to the file `copy`.
fn qemu_copy(uri: &str, credentials: &str) -> String {
    let port = uri.split([':', '?']).nth(2).unwrap();
    format!(
        "qemu-img convert --object tls-creds-x509,id=tls,endpoint=client,{credentials} \
         --image-opts driver=nbd,host=127.0.0.1,port={port},tls-creds=tls copy"
    )
}

#[test]
fn libnbd_and_qemu_move_data() {
    let folder = folder_with_certificates();
    fs::write(folder.path("image"), noise(1, 32 * MIB)).unwrap();
    let (mut server, uri) = serve(&folder, "--listen 127.0.0.1:0");
    folder.run(&uri, r#"nbdcopy image "$uri"; nbdcopy "$uri" - | cmp - image"#);
    for versions in ["NORMAL", "NORMAL:-VERS-TLS1.3"] {
        let copy = qemu_copy(&uri, &format!("dir=pki,priority={versions}"));
        folder.run(&uri, &format!("{copy}; cmp copy image; rm copy"));
    }
    assert!(server.end(Signal::TERM).success());
    assert_eq!(folder.log(), "");

    for (place, start) in
        [("", "nbds+unix:///?socket="), ("--listen localhost:0", "nbds://localhost:")]
    {
        let mut command = folder.server(&format!("--tls-certificates pki {place} --run"));
        let (output, _) = expect(command.arg(r#"echo "$uri"; cd /; nbdinfo "$uri""#), 0);
        assert!(output.starts_with(start) && output.contains("with TLS"), "{output}");
    }
}

#[test]
fn clients_without_a_good_certificate_are_refused() {
    let folder = folder_with_certificates();
    folder.run(
        "",
        "cp -r pki revoked; cd pki; echo 'crl_next_update = 9' >template
         certtool --generate-crl --load-ca-privkey ca-key.pem --load-ca-certificate ca-cert.pem \
             --load-certificate client-cert.pem --template template --outfile ca-crl.pem",
    );
    let (_server, uri) = serve(&folder, "--listen 127.0.0.1:0");
    let address = uri.split_once('?').unwrap().0;
    for (name, told, logged) in [
        ("anonymous", "demands a certificate", "showed no certificate"),
        ("stranger", "refused this end's certificate", "not signed by an authority"),
        ("revoked", "refused this end's certificate", "revoked in ca-crl.pem"),
    ] {
        let uri = format!("{address}?tls-certificates={}", folder.path(name).display());
        expect(&mut folder.script(&uri, r#"nbdinfo "$uri""#), 1);
        expect(&mut folder.script("", &qemu_copy(&uri, &format!("dir={name}"))), 1);
        let error = connect(&uri).unwrap_err().to_string();
        assert!(error.contains(told), "{name}: {error}");
        wait_until("the refusal is logged", || folder.log().contains(logged));
    }
    let plain = address.replace("nbds", "nbd");
    for client in ["nbdinfo", "nbdinfo --list", "qemu-img info"] {
        expect(&mut folder.script(&plain, &format!("{client} $uri")), 1);
    }
    assert!(connect(&plain).unwrap_err().to_string().contains("demands TLS"));
    assert!(folder.log().contains("did not start TLS"));
}

#[test]
fn both_directions_flow_at_once_and_stopping_ends_them() {
    let folder = folder_with_certificates();
    let (mut server, uri) = serve(&folder, "--socket socket");
    let store = &connect(&uri).unwrap();
    thread::scope(|scope| {
        for part in 0..4 {
            scope.spawn(move || {
                for length in [1, 16 << 10, 65537, 8 * MIB, 5, 8 * MIB - 1] {
                    let (at, data) = (part << 23, noise(part + length as u64, length));
                    store.write_at(at, &data).unwrap();
                    let mut found = vec![0; length];
                    store.read_at(at, &mut found).unwrap();
                    assert!(found == data);
                }
            });
        }
    });
    assert!(server.end(Signal::TERM).success());
    assert!(store.sync().is_err());
    assert_eq!(folder.log(), "");
}

fn greeted(folder: &Folder, limits: ServerLimits) -> Client {
    let acceptor = TlsAcceptor::load(&folder.path("pki")).unwrap();
    let (ours, theirs) = UnixStream::pair().unwrap();
    let server = NbdServer::new(Vec::new(), limits, Some(acceptor)).unwrap();
    server.admit(theirs).unwrap();
    Client::new(ours).greet()
}

#[test]
fn nothing_is_answered_in_the_clear() {
    let folder = folder_with_certificates();
    let mut client = greeted(&folder, ServerLimits::default());
    for code in [option::LIST, option::INFO, option::GO, option::STRUCTURED_REPLY, 999] {
        assert_eq!(client.verdict(code, &export("")), reply::ERR_TLS_REQD);
    }
    assert_eq!(client.verdict(option::STARTTLS, b"x"), reply::ERR_INVALID);
    client.put(&option_bytes(option::EXPORT_NAME, b""));
    client.assert_closed();
    assert_eq!(greeted(&folder, ServerLimits::default()).verdict(option::ABORT, &[]), reply::ACK);

    // An option sent in the clear behind STARTTLS must not count as sent inside TLS.
    let mut client = greeted(&folder, ServerLimits::default());
    client.put(&[option_bytes(option::STARTTLS, &[]), option_bytes(option::LIST, &[])].concat());
    client.bytes(20);
    let mut rest = Vec::new();
    client.stream.read_to_end(&mut rest).unwrap();
    assert_eq!((rest[0], rest.len()), (21, 7), "one TLS alert");
}

#[test]
fn an_unfinished_tls_handshake_is_dropped() {
    let folder = folder_with_certificates();
    let limits = ServerLimits { handshake_time: Duration::from_secs(3), ..ServerLimits::default() };
    let mut client = greeted(&folder, limits);
    assert_eq!(client.verdict(option::STARTTLS, &[]), reply::ACK);
    client.put(&[22, 3, 1, 1, 0]);
    client.assert_closed();
}

#[test]
fn mistakes_in_tls_options_are_named_and_make_no_volume() {
    let folder = folder_with_certificates();
    folder.run(
        "",
        "for name in mixed empty lost; do cp -r pki $name; done
         cp other/server-key.pem mixed; : >empty/ca-cert.pem; ln -s nowhere lost/ca-crl.pem",
    );
    for (arguments, code, advice) in [
        ("--tls-psk keys.psk", 2, "use --tls-certificates"),
        ("--tls-certificates anonymous", 1, "server-cert.pem"),
        ("--tls-certificates mixed", 1, "not the key of server-cert.pem"),
        ("--tls-certificates empty", 1, "holds no certificate"),
        ("--tls-certificates lost", 1, "ca-crl.pem"),
        ("--tls-certificates pki --insecure", 2, "--insecure"),
        // The address is accepted, and the bad pid file keeps the port from opening.
        ("--tls-certificates pki --listen 0.0.0.0:0 --pid-file missing/pid", 1, "pid file"),
    ] {
        let (_, error) =
            expect(&mut folder.server(&format!("{CREATE} 8M --run true {arguments}")), code);
        assert!(error.contains(advice), "{arguments}: {error}");
        assert!(!folder.path("volume").exists());
    }
}

#[test]
fn a_volume_lives_on_a_tls_store() {
    let folder = folder_with_certificates();
    let (_store, uri) = serve(&folder, "--listen 127.0.0.1:0");
    let options = flexcrypt::CreateOptions::new().size_bytes(4 << 20);
    let options = options.kdf_time(Duration::from_millis(1)).kdf_memory_bytes(8 << 20);
    let secret = flexcrypt::Secret::passphrase("correct horse").unwrap();
    options
        .create(flexcrypt::Location::parse(uri.as_ref()).unwrap(), &secret)
        .unwrap()
        .close()
        .unwrap();
    fs::write(folder.path("image"), noise(2, 4 * MIB)).unwrap();
    for script in ["nbdcopy image $uri", "nbdcopy $uri - | cmp - image"] {
        expect(folder.server_at(&uri, "--run").arg(script), 0);
    }
}
