//! Mirrors heal, outlive a store, and leave no key behind when they are dropped.

use std::sync::Arc;

use blake2::Blake2bMac;
use blake2::digest::consts::U32;
use blake2::digest::{FixedOutput, Update};
use flexcrypt_core::{ErrorKind, RegionRole, Volume};

use crate::rig::{
    BLOCK, Call, Fault, Image, Rig, SECOND_STORE, Sealed, finish_sweep, layout, read, secret,
    tiny_format,
};

const SIZE: u64 = 128 << 10;

fn mirrored(apart: bool) -> (Rig, Volume, Vec<u8>) {
    let rig = Rig::new(tiny_format(SIZE), 1);
    rig.host.take_transcript();
    let mut weak = rig.clone();
    weak.format.crypt = "chacha8".into();
    let (volume, data) = weak.create_filled(SIZE);
    volume.add_mirror("chacha20", apart.then(|| rig.second_store())).unwrap();
    finish_sweep(&volume).unwrap();
    (rig, volume, data)
}

fn roles(volume: &Volume) -> Vec<RegionRole> {
    volume.status().unwrap().regions.iter().map(|region| region.role).collect()
}

fn fail_store(rig: &Rig, store: usize, fault: Option<Fault>) {
    rig.device.behave(|behaviour| (behaviour.fault, behaviour.spared) = (fault, Some(1 - store)));
}

#[test]
fn no_single_bad_block_costs_a_mirrored_volume_anything() {
    for apart in [false, true] {
        let (rig, volume, data) = mirrored(apart);
        volume.close().unwrap();
        let (whole, mut noticed) = (rig.device.cut(), 0);
        for index in whole.used_blocks() {
            let mut image = whole.clone();
            image.set_block(index, Arc::new([0x33; BLOCK]));
            let volume = rig.with_image(image).open().unwrap();
            noticed += u64::from(!volume.check(&mut |_, _| Ok(())).unwrap().is_clean());
            assert!(read(&volume, 0..SIZE).unwrap() == data, "block {index}");
            assert!(volume.repair(&mut |_, _| Ok(())).unwrap().is_clean(), "block {index}");
            assert!(volume.check(&mut |_, _| Ok(())).unwrap().is_clean(), "block {index}");
        }
        assert!(noticed > 2 * SIZE / BLOCK as u64);
    }
}

#[test]
fn a_read_mends_the_flake_that_failed() {
    let (rig, volume, data) = mirrored(false);
    let sealed = rig.host.take_transcript();
    let first = sealed.iter().find(|sealed| sealed.crypt == "chacha8").unwrap();
    let mut image = rig.device.cut();
    let index = image.used_blocks().into_iter().find(|&at| image.block(at)[..] == first.ciphertext);
    image.set_block(index.unwrap(), Arc::new([0; BLOCK]));
    rig.device.replace(image);
    assert!(read(&volume, 0..SIZE).unwrap() == data);
    finish_sweep(&volume).unwrap();
    // Where one flake was bad there may be more, until a check has looked.
    assert_eq!(volume.drop_region(1).unwrap_err().kind(), ErrorKind::WouldOverwrite);
    assert!(volume.check(&mut |_, _| Ok(())).unwrap().is_clean());
    volume.drop_region(1).unwrap();
    assert!(read(&volume, 0..SIZE).unwrap() == data);
}

#[test]
fn a_store_that_dies_in_use_is_left_behind_and_refilled_later() {
    for store in [0, 1] {
        let (rig, volume, mut data) = mirrored(true);
        fail_store(&rig, store, Some(Fault::outage(0)));
        assert!(read(&volume, 0..SIZE).unwrap() == data);
        data[..9000].fill(5);
        volume.write(0, &data[..9000]).unwrap();
        volume.close().unwrap();
        assert_eq!(roles(&volume)[store], RegionRole::Stale);

        fail_store(&rig, store, None);
        let volume = rig.open().unwrap();
        assert_eq!(roles(&volume)[store], RegionRole::Filling);
        finish_sweep(&volume).unwrap();
        assert!(read(&rig.alone(store).open().unwrap(), 0..SIZE).unwrap() == data);
    }
}

#[test]
fn a_refill_spares_the_last_whole_header_and_root_of_its_store() {
    let (rig, volume, data) = mirrored(true);
    volume.close().unwrap();
    let stale = after_using_alone(&rig, 0, |_| ()).device.cut();
    for bad in layout::HEADERS.into_iter().chain(layout::ROOTS) {
        let mut image = stale.clone();
        image.set_block(SECOND_STORE + bad, Arc::new([0; BLOCK]));
        let rig = rig.with_image(image);
        rig.device.behave(|behaviour| behaviour.cuts_per_sync = 8);
        rig.open().unwrap();
        for mut cut in rig.device.take_log().cuts {
            cut.image.way.store = 1;
            let volume = rig.after(cut).open_read_only().unwrap();
            assert!(read(&volume, 10..SIZE).unwrap() == data[10..]);
        }
    }
}

#[test]
fn going_on_without_a_store_is_explicit() {
    let (rig, volume, data) = mirrored(true);
    volume.close().unwrap();
    let mut image = rig.device.cut();
    (image.size_bytes[0], image.way.store) = (0, 1);
    let rig = rig.with_image(image);
    assert!(rig.open().err().unwrap().to_string().contains("--alone"));
    let volume = rig.alone(1).open().unwrap();
    volume.drop_region(0).unwrap();
    assert!(read(&volume, 0..SIZE).unwrap() == data);
}

/// The machine after one store was opened without the other, and written to.
fn after_using_alone(rig: &Rig, store: usize, more: impl Fn(&Volume)) -> Rig {
    let alone = rig.alone(store);
    let volume = alone.open().unwrap();
    volume.write(0, &[store as u8; 10]).unwrap();
    more(&volume);
    volume.close().unwrap();
    rig.with_image(alone.device.cut())
}

#[test]
fn stores_that_each_went_on_alone_are_never_merged() {
    let (rig, volume, _) = mirrored(true);
    volume.close().unwrap();
    let rig = after_using_alone(&after_using_alone(&rig, 0, |_| ()), 1, |_| ());
    let error = rig.open().err().unwrap();
    assert!(error.to_string().contains("each used without the other"), "{error}");

    // A rekey hides the other's root, and with it the evidence.
    let rig = after_using_alone(&rig, 0, |volume| volume.rekey(&[(0, &secret(0).1)]).unwrap());
    assert_eq!(roles(&rig.open().unwrap())[1], RegionRole::Stale);
    assert!(rig.device.take_log().written.iter().all(|&index| index < SECOND_STORE));
}

#[test]
fn writes_flushed_without_a_failed_store_outlive_its_use_alone() {
    let (rig, volume, _) = mirrored(true);
    volume.checkpoint().unwrap();
    fail_store(&rig, 1, Some(Fault::outage(0)));
    volume.write(0, b"flushed").unwrap();
    volume.flush().unwrap();
    let rig = after_using_alone(&rig.with_image(rig.device.cut()), 1, |_| ());
    let error = rig.open().err().unwrap();
    assert!(error.to_string().contains("each used without the other"), "{error}");
}

#[test]
fn the_mirror_of_another_copy_is_not_taken_for_a_newer_partner() {
    let rig = Rig::new(tiny_format(SIZE), 3);
    rig.create_filled(SIZE).0.close().unwrap();
    let [ours, theirs] = [1, 9].map(|checkpoints| {
        let copy = rig.with_image(rig.device.cut());
        let volume = copy.open().unwrap();
        volume.add_mirror("chacha20", Some(copy.second_store())).unwrap();
        finish_sweep(&volume).unwrap();
        for _ in 0..checkpoints {
            volume.write(0, &[checkpoints]).and_then(|()| volume.checkpoint()).unwrap();
        }
        copy.device.cut()
    });
    for store in [0, 1] {
        let mut image = ours.clone();
        let second = theirs.used_blocks().into_iter().filter(|&index| index >= SECOND_STORE);
        second.for_each(|index| image.set_block(index, theirs.block(index).clone()));
        image.way.store = store;
        let rig = rig.with_image(image);
        let error = rig.open().err().unwrap();
        assert!(error.to_string().contains("paired with another store"), "{error}");
        assert_eq!(rig.device.take_log().written, []);
    }
}

#[test]
fn a_store_that_went_back_to_older_keys_is_not_refilled() {
    let (rig, volume, _) = mirrored(true);
    let older = rig.device.cut();
    volume.rekey(&[(0, &secret(0).1)]).unwrap();
    volume.close().unwrap();
    let mut image = rig.device.cut();
    let first_store = older.used_blocks().into_iter().filter(|&index| index < SECOND_STORE);
    first_store.for_each(|index| image.set_block(index, older.block(index).clone()));
    image.way.store = 1;
    let error = rig.with_image(image).open().err().unwrap();
    assert!(error.to_string().contains("a backup was restored over it"), "{error}");
}

#[test]
fn a_mirror_with_a_dead_branch_is_never_called_complete() {
    let rig = Rig::new(tiny_format(SIZE), 2);
    let (volume, data) = rig.create_filled(SIZE);
    volume.add_mirror("chacha20", Some(rig.second_store())).unwrap();
    volume.convert_step().unwrap();
    volume.close().unwrap();
    let mut image = rig.device.cut();
    let region =
        image.used_blocks().into_iter().filter(|&at| at >= SECOND_STORE + layout::log(64).end);
    region.for_each(|at| image.set_block(at, Arc::new([1; BLOCK])));
    let volume = rig.with_image(image).open().unwrap();
    assert_eq!(finish_sweep(&volume).unwrap_err().kind(), ErrorKind::Damaged);
    assert_eq!(roles(&volume)[1], RegionRole::Filling);

    volume.repair(&mut |_, _| Ok(())).unwrap();
    finish_sweep(&volume).unwrap();
    volume.drop_region(0).unwrap();
    assert!(read(&volume, 0..SIZE).unwrap() == data);
}

#[test]
fn a_drop_never_destroys_the_last_working_store() {
    for call in [Call::Write, Call::Sync] {
        for after in 0..8 {
            let (rig, volume, data) = mirrored(true);
            volume.write(0, &data[..BLOCK]).unwrap();
            fail_store(&rig, 0, Some(Fault { call: Some(call), after, count: u64::MAX }));
            let outcome = volume.drop_region(1);
            let has_failed = !rig.device.take_log().failed.is_empty();
            assert_eq!(outcome.is_err(), has_failed, "{call:?} {after}");
            let image = rig.device.cut();
            let is_intact = **image.block(SECOND_STORE + layout::HEADERS[0]) != [0; BLOCK];
            assert_eq!(is_intact, has_failed);
            assert!(read(&rig.with_image(image).open().unwrap(), 0..SIZE).unwrap() == data);
        }
    }
}

#[test]
fn a_store_that_fails_while_it_joins_is_not_trusted() {
    for after in 0..10 {
        let rig = Rig::new(tiny_format(SIZE), after);
        let (volume, _) = rig.create_filled(SIZE);
        fail_store(&rig, 1, Some(Fault { call: Some(Call::Write), after, count: 1 }));
        let added = volume.add_mirror("chacha20", Some(rig.second_store()));
        if added.is_ok() && !rig.device.take_log().failed.is_empty() {
            assert_eq!(roles(&volume), [RegionRole::Serving, RegionRole::Stale], "{after}");
        }
    }
}

#[test]
fn a_drop_takes_the_same_writes_at_any_size() {
    let cost = |size_bytes| {
        let rig = Rig::new(tiny_format(size_bytes), 0);
        let (volume, _) = rig.create_filled(size_bytes.min(4 << 20));
        volume.add_mirror("chacha20", None).unwrap();
        finish_sweep(&volume).unwrap();
        rig.device.take_log();
        volume.drop_region(0).unwrap();
        let log = rig.device.take_log();
        (log.written.len(), log.syncs)
    };
    assert_eq!(cost(1 << 40), cost(SIZE));
}

/// The key from which the first nugget's key under `crypt` derives, found in a root's plaintext.
fn region_key(sealed: &[Sealed], crypt: &str) -> Vec<u8> {
    let nugget_key = sealed.iter().find(|sealed| sealed.crypt == crypt).unwrap().key;
    let is_parent = |key: &&[u8]| {
        let mac =
            Blake2bMac::<U32>::new_with_salt_and_personal(Some(key), &[], b"flexcrypt nugget");
        mac.unwrap().chain([0; 5]).chain(crypt).finalize_fixed()[..] == nugget_key
    };
    let mut candidates = sealed.iter().flat_map(|sealed| sealed.plaintext.windows(32).take(1000));
    candidates.find(is_parent).expect("a root holds the key").to_vec()
}

/// Whether the stores hold `key`, in the clear or sealed under any key at all.
fn holds(image: &Image, sealed: &[Sealed], key: &[u8]) -> bool {
    let find = |bytes: &[u8], wanted: &[u8]| bytes.windows(32).position(|bytes| bytes == wanted);
    let forms =
        sealed.iter().filter_map(|it| Some(&it.ciphertext[find(&it.plaintext, key)?..][..32]));
    let forms: Vec<_> = forms.chain([key]).collect();
    let mut blocks = image.used_blocks().into_iter().map(|index| image.block(index));
    blocks.any(|block| forms.iter().any(|form| find(&block[..], form).is_some()))
}

#[test]
fn nothing_left_after_a_drop_holds_the_old_key() {
    for apart in [false, true] {
        let (rig, volume, data) = mirrored(apart);
        // A store may ignore discards, so the ciphertext stays.
        let fault = Fault { call: Some(Call::Space), after: 0, count: u64::MAX };
        rig.device.behave(|behaviour| behaviour.fault = Some(fault));
        let before = rig.device.cut();
        volume.drop_region(0).unwrap();
        let (sealed, mut after) = (rig.host.take_transcript(), rig.device.cut());
        let key = region_key(&sealed, "chacha8");
        assert!(holds(&before, &sealed, &key));
        assert!(!holds(&after, &sealed, &key));
        after.way.store = usize::from(apart);
        assert!(read(&rig.with_image(after).open().unwrap(), 0..SIZE).unwrap() == data);
    }
}

#[test]
fn a_cut_between_the_headers_of_two_stores_leaves_either_way_in() {
    let (rig, volume, data) = mirrored(true);
    rig.device.behave(|behaviour| behaviour.cuts_per_sync = 4);
    rig.device.take_log();
    let (slot, key) = secret(1);
    volume.set_key_slot(0, Some((&slot, &key))).unwrap();
    for (store, mut cut) in [0, 1].into_iter().cycle().zip(rig.device.take_log().cuts) {
        (cut.image.way.store, cut.image.way.secrets) = (store, [0, 1]);
        assert!(read(&rig.after(cut).open().unwrap(), 0..SIZE).unwrap() == data);
    }
    assert_eq!(rig.alone(1).open().err().unwrap().kind(), ErrorKind::WrongSecret);
}
