//! The four verdicts, and what DNSSEC adds to them.

use std::net::{TcpStream, UdpSocket};

use crate::rig::{Daemon, Rig, free_port, wait_for};

/// A resolver that passes Knot's answers through `forge`.
fn relay(rig: &Rig, forge: fn(&mut Vec<u8>)) -> String {
    let [front, back] = [(); 2].map(|()| UdpSocket::bind("127.0.0.1:0").unwrap());
    back.connect(("127.0.0.1", rig.port)).unwrap();
    let flag = format!("--resolver {}", front.local_addr().unwrap());
    std::thread::spawn(move || -> std::io::Result<()> {
        loop {
            let mut bytes = vec![0; 4096];
            let (length, client) = front.recv_from(&mut bytes)?;
            back.send(&bytes[..length])?;
            let length = back.recv(&mut bytes)?;
            bytes.truncate(length);
            forge(&mut bytes);
            front.send_to(&bytes, client)?;
        }
    });
    flag
}

fn find(bytes: &[u8], part: &[u8]) -> Option<usize> {
    bytes.windows(part.len()).position(|it| it == part)
}

/// It means the same, but is no longer what was signed.
#[allow(clippy::ptr_arg, reason = "another forgery changes the length")]
fn change_the_text(reply: &mut Vec<u8>) {
    find(reply, b"\0\x03\x02OK").into_iter().for_each(|at| reply[at + 3] = b'o');
}

/// Says that no name under `_haschk` exists, with nothing to prove it.
fn deny(reply: &mut Vec<u8>) {
    if find(&reply.to_ascii_lowercase(), b"_haschk").is_some() {
        reply[3] |= 3;
        reply[6..12].fill(0);
        reply.truncate(12 + find(&reply[12..], b"\0").unwrap() + 5);
    }
}

#[test]
fn each_verdict_has_its_exit_code() {
    let rig = Rig::new();
    rig.publish("good", "plain.test");
    rig.write("bad", "bad");
    rig.expect(0, "verify good --domain Plain.Test.", "good: approved by plain.test (not signed)");
    rig.expect(
        0,
        "verify good --from https://a.b.plain.test/page --json",
        r#""domain":"plain.test""#,
    );
    rig.expect(4, "verify bad --domain plain.test", "Do not open it");
    rig.expect(8, "verify bad --domain short.test", "not deployed");
    rig.expect(1, "verify good --domain plain.test --require-dnssec", "not signed");
    rig.expect(1, "verify missing --domain plain.test", "cannot read");
}

#[test]
fn a_failed_lookup_is_never_taken_for_no_deployment() {
    let rig = Rig::new();
    rig.write("file", "file");
    // SERVFAIL, and REFUSED.
    for domain in ["down.test", "unserved.test"] {
        rig.expect(1, &format!("verify file --domain {domain}"), "could not find out");
    }
    let silent = UdpSocket::bind("127.0.0.1:0").unwrap();
    for port in [silent.local_addr().unwrap().port(), free_port()] {
        rig.expect(
            1,
            &format!("verify file --domain plain.test --resolver 127.0.0.1:{port}"),
            "could not find out",
        );
    }
}

#[test]
fn neither_a_wildcard_nor_a_public_suffix_approves() {
    let rig = Rig::new();
    rig.write("file", "file");
    rig.expect(1, "verify file --domain wild.test", "wildcard");
    rig.expect(8, "verify file --from http://shop.co.uk/", "not deployed");
    rig.expect(2, "verify file --domain co.uk", "public suffix");
}

#[test]
fn a_chain_of_signatures_is_validated_from_the_root() {
    let rig = Rig::with_root();
    let verify = |rest: &str| format!("verify {rest} --trust-anchor anchor");
    rig.write("bad", "bad");
    rig.expect(8, &verify("bad --domain signed.test"), "not deployed");
    rig.publish("good", "signed.test");
    rig.publish("good", "plain.test");
    rig.expect(0, &verify("good --domain signed.test --require-dnssec"), "by signed.test (signed)");
    rig.expect(0, &verify("good --from http://www.signed.test/"), "by signed.test (signed)");
    rig.expect(4, &verify("bad --domain signed.test"), "by signed.test (signed)");
    rig.expect(0, &verify("good --domain plain.test"), "(not signed)");
    rig.expect(4, &verify("bad --domain plain.test"), "(not signed)");
    rig.expect(8, &verify("bad --domain short.test"), "not deployed");
    for forge in [change_the_text, deny] {
        rig.expect(
            1,
            &verify(&format!("good --domain signed.test {}", relay(&rig, forge))),
            "could not find out",
        );
    }
    // This root is not the internet's.
    rig.expect(1, "verify good --domain signed.test", "bogus");
}

#[test]
fn a_zone_without_a_chain_is_signed_only_by_a_trust_anchor() {
    let rig = Rig::new();
    rig.publish("good", "signed.test");
    rig.write("bad", "bad");
    rig.expect(0, "verify good --domain signed.test", "(not signed)");
    rig.expect(4, "verify bad --domain signed.test", "(not signed)");
    rig.expect(
        1,
        &format!("verify good --domain signed.test {}", relay(&rig, change_the_text)),
        "bogus",
    );
    rig.write(
        "anchor",
        format!("\u{feff}\n{}", rig.dig("signed.test DNSKEY")).replace('\n', "\r\n"),
    );
    rig.expect(0, "verify good --domain signed.test --trust-anchor anchor", "(signed)");
    rig.expect(2, "verify good --domain signed.test --trust-anchor good", "DNSKEY");
}

#[test]
fn it_works_through_a_caching_resolver_over_https() {
    let (rig, port) = (Rig::with_root(), free_port());
    rig.publish("good", "signed.test");
    rig.write("bad", "bad");
    rig.shell(
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem \
         -subj /CN=resolver -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE",
    );
    let settings = format!(
        "server:\n interface: 127.0.0.1@{port}\n https-port: {port}\n tls-service-key: key.pem\n tls-service-pem: cert.pem\n\
         directory: \"\"\n username: \"\"\n chroot: \"\"\n pidfile: \"\"\n use-syslog: no\n module-config: iterator\n\
         do-not-query-localhost: no\n local-zone: test. nodefault\n\
         forward-zone:\n name: .\n forward-addr: 127.0.0.1@{}\n",
        rig.port
    );
    rig.write("unbound.conf", settings);
    let _unbound = Daemon::start(rig.command("unbound").args(["-d", "-c", "unbound.conf"]));
    wait_for("Unbound", || TcpStream::connect(("127.0.0.1", port)).ok());
    let flags = format!(
        "--domain signed.test --trust-anchor anchor --resolver https://127.0.0.1:{port}/dns-query"
    );
    rig.haschk(1, &format!("verify good {flags}"));
    rig.shell("cp cert.pem ca.pem");
    rig.expect(0, &format!("verify good {flags}"), "(signed)");
    rig.expect(4, &format!("verify bad {flags}"), "(signed)");
}
