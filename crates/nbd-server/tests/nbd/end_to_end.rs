//! The real program and a real volume, against other people's clients and against abuse.

use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::thread;

use flexcrypt_nbd_wire::transmission::{command, errno};

use crate::client::request;
use crate::program::{CREATE, Folder};
use crate::{MIB, noise, wait_until};

#[test]
fn libnbd_and_qemu_copy_an_image_in_and_find_it_after_a_kill() {
    let folder = Folder::new();
    let image = File::create(folder.path("image")).unwrap();
    image.set_len(64 << 20).unwrap();
    image.write_all_at(&noise(1, 20 * MIB), 0).unwrap();
    image.write_all_at(&noise(2, 4 * MIB), 40 << 20).unwrap();

    let served = folder.serve(&format!("{CREATE} 64M"));
    folder.run(
        &served.uri,
        r#"for ability in flush fua trim zero fast-zero cache df multi-conn; do
               nbdinfo --can $ability "$uri"
           done
           nbdinfo --list "$uri" | grep 'block_size_preferred: 4096'
           nbdcopy --flush image "$uri""#,
    );
    served.kill();

    let served = folder.serve("");
    let map = folder.run(&served.uri, r#"nbdinfo --map "$uri" | awk '{ print $2 / 1048576, $4 }'"#);
    assert_eq!(map, "20 data\n20 hole,zero\n4 data\n20 hole,zero\n");
    folder.run(
        &served.uri,
        r#"qemu-img compare -f raw -F raw image "$uri"
           for disk in image "$uri"; do
               qemu-io -f raw -c 'write -P 7 1001 70001' -c 'write -f -P 8 30M 3M' \
                   -c 'write -z 5000 2M' -c 'write -z -u 41M 1M' "$disk"
           done
           qemu-img compare -f raw -F raw image "$uri"
           nbdcopy "$uri" - | cmp - image"#,
    );
    served.stop();
}

#[test]
fn fio_verifies_over_several_connections_and_after_a_restart() {
    let fio = r#"fio --name=verify --ioengine=nbd --uri="$uri" --rw=randwrite --bsrange=512-256k \
        --iodepth=16 --numjobs=3 --size=24m --offset_increment=24m --fsync=64 --verify=crc32c"#;
    let folder = Folder::new();
    let served = folder.serve(&format!("{CREATE} 72M"));
    folder.run(&served.uri, &format!("{fio} --randseed=1; {fio} --randseed=2"));
    served.stop();
    let served = folder.serve("--read-only");
    let image = folder.run(&served.uri, r#"nbdcopy "$uri" - | cksum"#);
    served.stop();
    let served = folder.serve("");
    folder.run(&served.uri, &format!("{fio} --randseed=2 --verify_only"));
    assert_eq!(folder.run(&served.uri, r#"nbdcopy "$uri" - | cksum"#), image);
    served.stop();
}

#[test]
fn the_nbd_crate_is_served() {
    use nbd::client::{NbdClient, NbdExt, handshake};
    let folder = Folder::new();
    let served = folder.serve(&format!("{CREATE} 8M"));
    let mut stream = UnixStream::connect(&served.socket).unwrap();
    let export = handshake(&mut stream, b"").unwrap();
    assert!(export.size == 8 << 20 && export.send_flush && !export.readonly);

    let mut client = NbdClient::new(stream, &export);
    let mut data = noise(3, 300_001);
    client.seek(SeekFrom::Start(4095)).unwrap();
    client.write_all(&data).unwrap();
    client.flush().unwrap();
    client.seek(SeekFrom::Start(4095)).unwrap();
    client.trim(10_000).unwrap();
    data[..10_000].fill(0);
    let mut found = vec![1; data.len()];
    client.seek(SeekFrom::Start(4095)).unwrap();
    client.read_exact(&mut found).unwrap();
    assert!(found == data);
    served.stop();
}

#[test]
fn a_bad_flake_fails_alone_is_logged_and_heals_when_overwritten() {
    const FLAKE: usize = 4096;
    let folder = Folder::new();
    folder.serve(&format!("{CREATE} 8M")).stop();
    let empty = fs::read(folder.path("volume")).unwrap();
    let data = noise(4, 8 * MIB);
    let served = folder.serve("");
    served.open().write(0, &data).unwrap();
    served.stop();

    // Nearly all blocks that changed are flakes, so the middle of a long run of them is one.
    let full = fs::read(folder.path("volume")).unwrap();
    let changed: Vec<_> =
        full.chunks(FLAKE).zip(empty.chunks(FLAKE)).map(|(a, b)| a != b).collect();
    let block = changed.windows(400).rposition(|run| !run.contains(&false)).unwrap() + 200;
    let store = File::options().write(true).open(folder.path("volume")).unwrap();
    store.write_all_at(&[!full[block * FLAKE]], (block * FLAKE) as u64).unwrap();

    let served = folder.serve("");
    let mut client = served.open();
    let mut failed = Vec::new();
    for offset in (0..data.len()).step_by(FLAKE) {
        match client.read(offset, FLAKE) {
            Ok(found) => assert!(found == data[offset..][..FLAKE]),
            Err(error) => failed.push((offset, error)),
        }
    }
    let [(offset, errno::EIO)] = failed[..] else { panic!("failed reads: {failed:?}") };
    assert_eq!(client.read(0, data.len()), Err(errno::EIO));
    assert!(folder.log().contains(&offset.to_string()), "{}", folder.log());
    client.write(offset, &data[offset..][..FLAKE]).unwrap();
    served.stop();
    assert!(folder.serve("").open().read(0, data.len()) == Ok(data));
}

#[test]
fn greedy_and_vanishing_clients_cost_bounded_memory_and_leave_nothing_behind() {
    let folder = Folder::new();
    let served = folder.serve(&format!("{CREATE} 64M"));
    let (threads, peak_kib) = (served.status("Threads"), served.status("VmHWM"));
    thread::scope(|scope| {
        // Together they ask for over a gibibyte at once.
        for index in 0..24 {
            let mut client = served.open();
            scope.spawn(move || {
                if index % 2 == 0 {
                    for _ in 0..4 {
                        client.send(request(command::READ, 0, 32 * MIB), &[]);
                    }
                    client.bytes(MIB);
                } else {
                    client.send(request(command::WRITE, 0, 32 * MIB), &vec![1; 20 * MIB]);
                }
            });
        }
    });
    wait_until("the clients' threads are gone", || served.status("Threads") == threads);
    let growth_mib = (served.status("VmHWM") - peak_kib) / 1024;
    assert!(growth_mib <= 96, "memory grew by {growth_mib} MiB, with 64 for buffers");
    assert!(served.open().read(0, 32 * MIB) == Ok(vec![0; 32 * MIB]));
    served.stop();
}
