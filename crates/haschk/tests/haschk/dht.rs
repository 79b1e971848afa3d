//! The OpenDHT back end, on two nodes that know only each other.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Stdio;

use crate::rig::{Daemon, Rig, free_port, wait_for};

/// `scripts/fetch-dhtnode` puts it there.
const DHTNODE: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/../dhtnode");

#[test]
fn only_what_the_publisher_has_signed_counts() {
    let (rig, [first, second, proxy]) = (Rig::new(), [(); 3].map(|()| free_port()));
    let node = |flags: String| {
        Daemon::start(rig.command(DHTNODE).args(flags.split(' ')).stdin(Stdio::null()))
    };
    let _nodes = [
        node(format!("-s -p {first}")),
        node(format!("-s -p {second} -b 127.0.0.1:{first} --proxyserver {proxy}")),
    ];
    wait_for("dhtnode", || TcpStream::connect(("127.0.0.1", proxy)).ok());
    let [public, _] = ["key", "forger"].map(|name| rig.haschk(0, &format!("keygen {name}")));
    rig.haschk(1, "keygen key");
    ["good", "bad"].into_iter().for_each(|name| rig.write(name, name));
    let dht = format!("--domain plain.test --dht http://127.0.0.1:{proxy}");
    let verify = |file| format!("verify {file} {dht} --dht-key {public}");

    rig.expect(1, &verify("good"), "could not find out");
    rig.haschk(0, &format!("publish good {dht} --signing-key key"));
    rig.haschk(0, &format!("publish bad {dht} --signing-key forger"));
    rig.expect(0, &verify("good"), "approved by plain.test (signed)");
    rig.haschk(4, &verify("bad"));
    rig.haschk(0, &format!("revoke good {dht} --signing-key forger"));
    rig.haschk(0, &verify("good"));
    rig.haschk(0, &format!("revoke good {dht} --signing-key key"));
    rig.expect(4, &verify("good"), "(signed)");
}

#[test]
fn a_redirect_is_not_taken_for_a_revocation() {
    let (rig, listener) = (Rig::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let dht = format!("--dht http://{} --signing-key key", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        let mut client = listener.accept().unwrap().0;
        let _ = client.read(&mut [0; 4096]);
        let _ = client.write_all(b"HTTP/1.1 301 Moved\r\nLocation: /\r\nContent-Length: 0\r\n\r\n");
        client.read_to_end(&mut Vec::new())
    });
    rig.haschk(0, "keygen key");
    rig.write("file", "bad");
    rig.expect(1, &format!("revoke file --domain plain.test {dht}"), "301");
}
