//! Volumes under every built-in cipher, and under an embedder's own.

use std::sync::Arc;
use std::time::Duration;

use flexcrypt::ciphers::{all, by_name, from_encrypt_decrypt, measure};
use flexcrypt::{Crypt, Error, ErrorKind, OpenOptions, Switch, Volume};
use tempfile::NamedTempFile;

use crate::{cheap, read, secret};

/// ChaCha20 under another name, with as many extra bytes as one likes.
fn own(extra_bytes: usize) -> Arc<dyn Crypt> {
    use chacha20::cipher::{KeyIvInit, StreamCipher};
    fn xor(key: &[u8; 32], iv: &[u8; 12], data: &mut [u8]) {
        chacha20::ChaCha20::new(key.into(), iv.into()).apply_keystream(data);
    }
    from_encrypt_decrypt(
        "home-made",
        extra_bytes,
        |key, iv, data, extra| {
            xor(key, iv, data);
            extra.fill(data[0]);
        },
        |key, iv, data, extra| {
            assert!(extra.iter().all(|&byte| byte == data[0]));
            xor(key, iv, data);
            Ok(())
        },
    )
}

#[track_caller]
fn assert_refused(error: Error, kind: ErrorKind, words: &str) {
    assert_eq!(error.kind(), kind, "{error}");
    assert!(error.to_string().contains(words), "{error}");
}

#[test]
fn every_cipher_keeps_data_by_every_route() {
    const NUGGET: usize = 32 << 10;
    for name in all().map(|info| info.name) {
        let file = NamedTempFile::new().unwrap();
        let options = cheap().cipher(name).nugget_bytes(NUGGET as u64);
        let mut volume = options.create(&file, &secret()).unwrap();
        let mut model = vec![0; 4 * NUGGET];
        // New space, a scattered overwrite, and one of a whole nugget.
        for (seed, (start, length)) in (1..).zip([(0, 3 * NUGGET), (4000, 5000), (NUGGET, NUGGET)])
        {
            let data = &mut model[start..][..length];
            data.iter_mut().zip(0..).for_each(|(byte, at)| *byte = (at * seed % 251) as u8);
            volume.write_at(start as u64, data).unwrap();
            volume.flush().unwrap();

            // A copy of an open volume has its latest records only in the log.
            let crashed = NamedTempFile::new().unwrap();
            std::fs::copy(&file, &crashed).unwrap();
            let recovered = OpenOptions::new().read_only(true).open(&crashed, &secret()).unwrap();
            assert!(read(&recovered, 0, model.len()) == model, "{name}");

            volume.close().unwrap();
            volume = Volume::open(&file, &secret()).unwrap();
            assert!(read(&volume, 0, model.len()) == model, "{name}");
        }
        let report = volume.check(|_, _| Ok(())).unwrap();
        let written = 3 * NUGGET as u64;
        assert_eq!((report.verified_bytes, report.damaged_bytes), (written, 0), "{name}");
        assert_eq!(volume.status().unwrap().bytes_by_cipher, [(name.into(), written)].into());
    }
}

#[test]
fn one_nugget_holds_every_cipher_at_once() {
    let file = NamedTempFile::new().unwrap();
    let volume = cheap().create(&file, &secret()).unwrap();
    let mut model = Vec::new();
    for (info, fill) in all().zip(1..) {
        volume.write_at_as(model.len() as u64, &[fill; 4096], info.name).unwrap();
        model.extend([fill; 4096]);
    }
    volume.close().unwrap();
    let volume = Volume::open(&file, &secret()).unwrap();
    assert!(read(&volume, 0, model.len()) == model);
    assert_eq!(volume.status().unwrap().bytes_by_cipher.len(), 20);
}

#[test]
fn a_cipher_that_does_not_fit_is_refused() {
    let file = NamedTempFile::new().unwrap();
    let (name, tight) = ("freestyle-fast", cheap().expansion(false));
    let refused = |error| assert_refused(error, ErrorKind::InvalidInput, "--expansion");
    refused(tight.clone().cipher(name).create(&file, &secret()).unwrap_err());
    let huge = cheap().register_cipher(own(97)).cipher("home-made").create(&file, &secret());
    assert_refused(huge.unwrap_err(), ErrorKind::InvalidInput, "more than 96");

    let volume = tight.create(&file, &secret()).unwrap();
    volume.write_at(0, b"kept").unwrap();
    assert!(!volume.can_use(name));
    refused(volume.switch(&Switch::to(name)).unwrap_err());
    refused(volume.pin(0, 4096, name).unwrap_err());
    refused(volume.write_at_as(0, b"lost", name).unwrap_err());
    refused(volume.add_mirror(name).unwrap_err());
    assert_eq!(read(&volume, 0, 4), b"kept");
}

#[test]
fn a_volume_names_the_cipher_that_this_program_lacks() {
    let file = NamedTempFile::new().unwrap();
    let options = cheap().register_cipher(own(96)).cipher("home-made");
    let volume = options.create(&file, &secret()).unwrap();
    volume.write_at(0, b"mine").unwrap();
    volume.flush().unwrap();
    // Recovery must not take flakes that it cannot verify for torn ones.
    let crashed = NamedTempFile::new().unwrap();
    std::fs::copy(&file, &crashed).unwrap();
    volume.close().unwrap();

    for file in [&file, &crashed] {
        let error = Volume::open(file, &secret()).and_then(|volume| volume.read_at(0, &mut [0; 4]));
        assert_refused(error.unwrap_err(), ErrorKind::MissingCipher, "`home-made`");
        let volume = OpenOptions::new().register_cipher(own(96)).open(file, &secret()).unwrap();
        assert_eq!(read(&volume, 0, 4), b"mine");
    }
}

#[test]
fn measuring_refuses_a_cipher_that_garbles() {
    let speed = measure(&*by_name("freestyle-min").unwrap(), Duration::ZERO).unwrap();
    assert_eq!(speed.measured_bytes, 3 * 16 * 4096);
    let broken = from_encrypt_decrypt::<16, 0>(
        "broken",
        0,
        |_, _, data, _| data[0] ^= 1,
        |_, _, _, _| Ok(()),
    );
    let error = measure(&*broken, Duration::ZERO).unwrap_err();
    assert_refused(error, ErrorKind::InvalidInput, "does not decrypt what it encrypted");
}

#[test]
fn extra_bytes_follow_data_through_sweeps_and_mirrors() {
    let file = NamedTempFile::new().unwrap();
    let model: Vec<u8> = (0..600 << 10).map(|at| (at % 251) as u8).collect();
    let mut volume = cheap().create(&file, &secret()).unwrap();
    volume.write_at(0, &model).unwrap();
    for (name, is_mirror) in [("freestyle-min", false), ("freestyle-fast", true), ("rabbit", false)]
    {
        let mut switch = Switch::to(name);
        switch.converge = true;
        if is_mirror { volume.add_mirror(name) } else { volume.switch(&switch) }.unwrap();
        volume.wait_for_sweep(|_| Ok(())).unwrap();
        if is_mirror {
            volume.drop_region(0).unwrap();
        }
        volume.close().unwrap();
        volume = Volume::open(&file, &secret()).unwrap();
        assert!(read(&volume, 0, model.len()) == model, "{name}");
        assert_eq!(volume.status().unwrap().bytes_by_cipher, [(name.into(), 600 << 10)].into());
    }
}
