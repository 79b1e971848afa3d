//! `--policy`, against a made-up `power_supply` folder and a store that nbdkit slows down.

use std::fs;
use std::process::Command;

use flexcrypt::{CreateOptions, Switch};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};

use crate::program::{Folder, Process, Served, expect};
use crate::{MIB, PATIENCE, noise, wait_until};

/// Without `measure`, the choices are the same on any CPU.
const HEAD: &str = "floor = 'chacha8'\ndefault = 'chacha20'\npower_supply = 'power'\n\
                    poll_seconds = 0.01\nmeasure = false\n";
const BATTERY_RULES: &str = "[[rule]]\nbattery_below = 20\ncipher = 'chacha8'\n\
                             [[rule]]\non_battery = true\ncipher = 'chacha12'\n";

/// A folder on mains, with `policy`, and `volume` of 8 MiB under chacha20.
fn laptop(policy: &str) -> Folder {
    let folder = Folder::new();
    folder.create(CreateOptions::new().size_bytes(8 << 20).cipher("chacha20")).close().unwrap();
    fs::write(folder.path("policy"), format!("{HEAD}{policy}")).unwrap();
    for (name, value) in [
        ("AC/type", "Mains"),
        ("AC/online", "1"),
        ("BAT0/type", "Battery"),
        ("BAT0/status", "Discharging"),
        ("BAT0/capacity", "80"),
    ] {
        set(&folder, name, value);
    }
    folder
}

/// All at once, as in sysfs.
fn set(folder: &Folder, attribute: &str, value: &str) {
    let path = folder.path("power").join(attribute);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(folder.path("new"), format!("{value}\n")).unwrap();
    fs::rename(folder.path("new"), path).unwrap();
}

fn serve(folder: &Folder, volume: &str) -> Served {
    folder.start(folder.server_at(volume, "--policy policy").env("FLEXCRYPT_LOG", "info"))
}

/// The ciphers that the running server's policy has switched to.
fn switches(folder: &Folder) -> Vec<String> {
    let log = folder.log();
    let cipher = |line: &str| Some(line.split_once("switched to ")?.1.split_once(',')?.0.into());
    log.lines().filter_map(cipher).collect()
}

#[track_caller]
fn await_switches(folder: &Folder, expected: &[&str]) {
    wait_until("the policy has switched", || switches(folder).len() >= expected.len());
    assert_eq!(switches(folder), expected);
}

/// For showing that nothing happens: waits until the policy has polled for several times the 0.05
/// seconds of a short hold. Each poll opens the file twice, and events may merge.
fn await_many_polls(folder: &Folder) {
    let events = inotify::init(CreateFlags::CLOEXEC).unwrap();
    inotify::add_watch(&events, folder.path("power/AC/type"), WatchFlags::OPEN).unwrap();
    for _ in 0..40 {
        let patience = PATIENCE.try_into().unwrap();
        let ready = poll(&mut [PollFd::new(&events, PollFlags::IN)], Some(&patience));
        assert_eq!(ready, Ok(1), "the policy has stopped polling");
        rustix::io::read(&events, &mut [0; 4096]).unwrap();
    }
}

/// Sweeps go on only while the volume is served, and their progress shows once it is closed.
fn serve_until_swept(folder: &Folder) {
    wait_until("the sweep has ended", || {
        let served = serve(folder, "volume");
        await_many_polls(folder);
        served.stop();
        folder.inspect().status().unwrap().sweep.is_none()
    });
}

#[test]
fn writes_follow_the_battery_with_a_margin_and_mains_converts_them_back() {
    let folder = laptop(&format!("hold_seconds = 0.05\n{BATTERY_RULES}"));
    let served = serve(&folder, "volume");
    let (mut client, data) = (served.open(), noise(1, 8 * MIB));
    let mut write = |start: usize, end: usize| {
        client.write(start * MIB, &data[start * MIB..end * MIB]).unwrap();
    };
    write(0, 1);
    set(&folder, "AC/online", "0");
    await_switches(&folder, &["chacha12"]);
    write(1, 3);
    set(&folder, "BAT0/capacity", "19");
    await_switches(&folder, &["chacha12", "chacha8"]);
    write(3, 5);
    set(&folder, "BAT0/capacity", "24");
    await_many_polls(&folder);
    write(5, 7);
    set(&folder, "BAT0/capacity", "25");
    await_switches(&folder, &["chacha12", "chacha8", "chacha12"]);
    write(7, 8);
    served.stop();
    folder.assert_mix(&[("chacha20", 1), ("chacha12", 3), ("chacha8", 4)]);

    set(&folder, "AC/online", "1");
    serve_until_swept(&folder);
    folder.assert_mix(&[("chacha20", 8)]);
    assert!(folder.serve("").open().read(0, data.len()) == Ok(data));
}

#[test]
fn the_first_reading_counts_at_once_and_later_ones_must_last() {
    let folder = laptop(&format!("hold_seconds = 3600\n{BATTERY_RULES}"));
    set(&folder, "AC/online", "0");
    let served = serve(&folder, "volume");
    assert_eq!(switches(&folder), ["chacha12"]);
    set(&folder, "AC/online", "1");
    wait_until("the policy has seen mains", || folder.log().contains("resumed background work"));
    await_many_polls(&folder);
    served.open().write(0, &noise(2, MIB)).unwrap();
    served.stop();
    folder.assert_mix(&[("chacha12", 1)]);
}

/// HC-128 builds its tables for every flake, which takes many times as long as all of ChaCha20.
#[test]
fn a_weaker_and_slower_cipher_gives_way_to_the_default() {
    let folder = laptop("");
    let head = HEAD.replace("measure = false\n", "");
    fs::write(folder.path("policy"), head + "[[rule]]\non_battery = false\ncipher = 'hc128'")
        .unwrap();
    let served = serve(&folder, "volume");
    assert!(folder.log().contains("line 7: hc128 is weaker than chacha20"), "{}", folder.log());
    served.open().write(0, &noise(6, MIB)).unwrap();
    served.stop();
    folder.assert_mix(&[("chacha20", 1)]);
}

#[test]
fn a_sweep_waits_for_mains_unless_the_policy_says_otherwise() {
    for sweep_on_battery in [false, true] {
        let folder = laptop(&format!("sweep_on_battery = {sweep_on_battery}"));
        let volume = folder.open();
        volume.switch(&Switch::to("salsa20")).unwrap();
        volume.write_at(0, &noise(3, 8 * MIB)).unwrap();
        volume.close().unwrap();
        set(&folder, "AC/online", "0");
        if !sweep_on_battery {
            let served = serve(&folder, "volume");
            served.open().read(0, 8 * MIB).unwrap();
            await_many_polls(&folder);
            served.stop();
            assert_eq!(switches(&folder), ["chacha20"]);
            folder.assert_mix(&[("salsa20", 8)]);
            set(&folder, "AC/online", "1");
        }
        serve_until_swept(&folder);
        folder.assert_mix(&[("chacha20", 8)]);
    }
}

#[test]
fn a_slow_store_brings_a_cheaper_cipher_until_it_recovers() {
    let rule = "[[rule]]\nlatency_above_ms = 100\ncipher = 'chacha8'";
    let folder = laptop(&format!("hold_seconds = 0.05\nconverge = false\n{rule}"));
    let mut nbdkit = Command::new("nbdkit");
    nbdkit.args(["-f", "--exit-with-parent", "-U", "store", "-P", "pid", "--filter=delay"]);
    nbdkit.args(["file", "volume", "wdelay=200ms"]);
    let _nbdkit = Process(nbdkit.current_dir(folder.path("")).spawn().expect("nbdkit is needed"));
    wait_until("nbdkit is ready", || folder.path("pid").exists());

    // Only writes are slow, so the client decides what the policy sees.
    let served = serve(&folder, "nbd+unix:///?socket=store");
    let (mut client, data) = (served.open(), noise(4, MIB));
    for (slow, expected) in [(true, &["chacha8"][..]), (false, &["chacha8", "chacha20"])] {
        wait_until("latency has made the policy switch", || {
            if slow {
                client.write(0, &data[..4096]).unwrap();
            } else {
                assert!(client.read(0, 4096).unwrap() == data[..4096]);
            }
            switches(&folder).len() >= expected.len()
        });
        // Being idle is no change.
        await_many_polls(&folder);
        assert_eq!(switches(&folder), expected);
        client.write(if slow { MIB } else { 0 }, &data).unwrap();
    }
    served.stop();
    folder.assert_mix(&[("chacha20", 1), ("chacha8", 1)]);
}

#[test]
fn a_mistake_gives_its_line_before_anything_is_unlocked_or_made() {
    let folder = Folder::new();
    fs::remove_file(folder.path("passphrase")).unwrap();
    let refuse = |arguments: &str, code, words: &str| {
        let mut server = folder.server(&format!("--run true --policy policy {arguments}"));
        let (_, complaint) = expect(&mut server, code);
        assert!(complaint.contains(words), "{complaint}");
    };
    refuse("--create 8M", 1, "read the policy \"policy\"");
    let text = "\u{feff}floor = 'chacha12'\r\n\r\ndefault = 'chacha8'\r\n";
    fs::write(folder.path("policy"), text).unwrap();
    refuse("--create 8M", 2, "line 3: chacha8 is below the policy's floor");
    fs::write(folder.path("policy"), HEAD).unwrap();
    refuse("--create 8M", 2, "line 3: cannot read the folder");
    refuse("--read-only", 2, "--read-only");
    assert!(!folder.path("volume").exists());
}

#[test]
fn a_cipher_that_does_not_fit_is_refused_and_weak_data_is_pointed_out() {
    let folder = Folder::new();
    let volume =
        folder.create(CreateOptions::new().size_bytes(8 << 20).cipher("chacha8").expansion(false));
    volume.write_at(0, &noise(5, MIB)).unwrap();
    volume.close().unwrap();
    let run = |policy: &str, code| {
        fs::write(folder.path("policy"), policy).unwrap();
        expect(&mut folder.server("--run true --policy policy"), code).1
    };
    let head = "floor = 'chacha20'\ndefault = 'chacha20'\n";
    let complaint =
        run(&format!("{head}[[rule]]\non_battery = true\ncipher = 'freestyle-strong'"), 2);
    assert!(complaint.contains("line 5: freestyle-strong stores extra bytes"), "{complaint}");
    assert_eq!(folder.inspect().status().unwrap().cipher, "chacha8");
    let warning = run(head, 0);
    assert!(warning.contains("below the policy's floor, under chacha8"), "{warning}");
}
