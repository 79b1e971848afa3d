//! Slots at Debian's Tang server.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex};

use super::kinds;
use crate::rig::{PW, Rig, expect};

/// What answers on the port.
#[derive(Clone)]
enum Answer {
    Tang(PathBuf),
    Fixed(String),
    Silence,
}

struct Port {
    url: String,
    answer: Arc<Mutex<(Answer, usize)>>,
}

impl Port {
    fn open(answer: Answer) -> Self {
        let (listener, answer) =
            (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(Mutex::new((answer, 0))));
        let port = Self {
            url: format!("http://{}", listener.local_addr().unwrap()),
            answer: answer.clone(),
        };
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let mut answer = answer.lock().unwrap();
                answer.1 += 1;
                let answer = answer.0.clone();
                std::thread::spawn(move || serve(client, answer));
            }
        });
        port
    }

    fn switch_to(&self, answer: Answer) {
        *self.answer.lock().unwrap() = (answer, 0);
    }

    fn clients(&self) -> usize {
        self.answer.lock().unwrap().1
    }
}

fn serve(mut client: TcpStream, answer: Answer) {
    if let Answer::Tang(keys) = &answer {
        let [input, output] = [(); 2].map(|()| OwnedFd::from(client.try_clone().unwrap()));
        let mut tangd = Command::new("/usr/libexec/tangd");
        tangd.arg(keys).stdin(input).stdout(output).output().expect("install tang");
        return;
    }
    let _ = client.read(&mut [0; 4096]);
    if let Answer::Fixed(text) = answer {
        let _ = client.write_all(text.as_bytes());
    }
    let _ = client.read_to_end(&mut Vec::new());
}

/// Makes keys, or rotates them, and gives the new thumbprint.
fn new_keys(folder: &Path) -> String {
    let script = r#"mkdir -p "$1"; cd "$1"; for key in *.jwk; do [ ! -e "$key" ] || mv -- "$key" ".$key"; done
                    jose jwk gen -i '{"alg":"ECMR"}' -o "$$-e.jwk"; jose jwk gen -i '{"alg":"ES512"}' -o "$$-s.jwk"
                    jose jwk thp -a S256 -i "$$-s.jwk""#;
    let output = Command::new("sh").args(["-ec", script, "sh"]).arg(folder).output().unwrap();
    String::from_utf8(expect(output, 0, "").stdout).unwrap().trim().into()
}

fn enrolled() -> (Rig, Port) {
    let rig = Rig::with_volume();
    let (thumbprint, port) =
        (new_keys(&rig.path("keys")), Port::open(Answer::Tang(rig.path("keys"))));
    let add = format!("key add v {PW} --tang {}/", port.url);
    rig.fails(&add, 2, &format!("--thumbprint {thumbprint}"));
    rig.fails(
        &format!("{add} --thumbprint {}", new_keys(&rig.path("others"))),
        4,
        "another server",
    );
    rig.ok(&format!("{add} --thumbprint {thumbprint}"));
    (rig, port)
}

#[test]
fn it_survives_a_rotation_and_follows_it_on_request() {
    let (rig, port) = enrolled();
    rig.ok("check v --token");
    new_keys(&rig.path("keys"));
    rig.ok(&format!("rekey v --token {PW} --wait"));
    rig.write("before", rig.read("v"));
    rig.ok(&format!("key change v --token --tang {}", port.url));
    assert!(
        Command::new("sh")
            .args(["-c", "rm keys/.*.jwk"])
            .current_dir(rig.path(""))
            .status()
            .unwrap()
            .success()
    );
    rig.ok("check v --token");
    rig.fails("check before --token", 3, "has deleted the key");
    assert_eq!(kinds(&rig), "passphrase tang");
}

#[test]
fn nothing_is_contacted_without_the_flag() {
    let (rig, port) = enrolled();
    port.switch_to(Answer::Silence);
    rig.ok(&format!("check v {PW}"));
    rig.ok("key list v");
    rig.fails("check v", 2, "no terminal");
    assert_eq!(port.clients(), 0);
}

#[test]
fn a_server_that_is_silent_false_or_redirects_gives_way_to_the_next_slot() {
    let (rig, port) = enrolled();
    let (spare, elsewhere) =
        (Port::open(Answer::Tang(rig.path("spare"))), Port::open(Answer::Silence));
    let thumbprint = new_keys(&rig.path("spare"));
    rig.ok(&format!("key add v --token --tang {} --thumbprint {thumbprint}", spare.url));
    let reply = |head: &str, body: &[u8]| {
        let body = String::from_utf8_lossy(body);
        Answer::Fixed(format!("HTTP/1.1 {head}\r\nContent-Length: {}\r\n\r\n{body}", body.len()))
    };
    let any_point =
        Command::new("jose").args(["jwk", "gen", "-i", r#"{"alg":"ECMR"}"#]).output().unwrap();
    for (answer, message) in [
        (Answer::Silence, "timeout"),
        (reply(&format!("307 Go\r\nLocation: {}/", elsewhere.url), b""), "status 307"),
        (reply("200 OK", &[b' '; 1 << 20]), "limit"),
        (reply("200 OK", b"{}"), "does not answer as a Tang server"),
        (reply("200 OK", &any_point.stdout), "gave a wrong answer"),
    ] {
        port.switch_to(answer);
        rig.fails("check v --token", 0, message);
    }
    assert_eq!(elsewhere.clients(), 0);
    rig.fails(&format!("rekey v {PW}"), 1, "lacks those of: 1");
    rig.fails(&format!("rekey v {PW} --force"), 1, "a token did not answer");
    for url in [
        "file:///etc/passwd",
        "http://user@127.0.0.1",
        &format!("http://127.0.0.1/{}", "a".repeat(200)),
    ] {
        rig.fails(&format!("key add v {PW} --tang {url}"), 2, "is like http://");
    }
}
