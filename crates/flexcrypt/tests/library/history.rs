//! Many versions of a volume that changes at random, against a model.

use std::collections::VecDeque;

use flexcrypt::backup::{Backup, BackupOptions, Repository, RestoreOptions};

use crate::{cheap, read, secret};

const MIB: usize = 1 << 20;

struct Rng(u64);

impl Rng {
    fn below(&mut self, end: usize) -> usize {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.0 >> 33) as usize % end
    }
}

#[test]
fn scattered_changes_cost_under_three_times_their_size_and_old_packs_go() {
    let scratch = tempfile::tempdir().unwrap();
    let (folder, mut rng) = (scratch.path().join("b"), Rng(1));
    let volume = cheap().size_bytes(40 << 20).create(scratch.path().join("v"), &secret()).unwrap();
    let mut model = vec![1; 40 * MIB];
    volume.write_at(0, &model).unwrap();
    let back_up =
        || BackupOptions::new().keep_last(1).back_up(&volume, &folder, |_, _| Ok(())).unwrap();
    back_up();
    for round in 0..120 {
        let blocks = [1, 30, 600][round % 3];
        for at in (0..blocks).map(|_| rng.below(model.len() / 4096) * 4096).collect::<Vec<_>>() {
            model[at..][..4096].fill(round as u8);
            volume.write_at(at as u64, &model[at..][..4096]).unwrap();
        }
        let report = back_up();
        assert!(report.copied_bytes as usize <= 3 * blocks * 4096 + MIB, "{round}: {report:?}");
        assert!(
            report.stored_bytes as usize <= 3 * model.len() && report.chunks < 60,
            "{round}: {report:?}"
        );
    }
    assert_eq!(back_up().copied_chunks, 0);
    let last = Backup::open(&folder, None).unwrap();
    let last = RestoreOptions::new().open_in_place(last, &secret()).unwrap();
    assert!(read(&last, 0, model.len()) == model);
}

#[test]
fn a_restore_by_root_takes_no_byte_that_changed_after_it_was_hashed() {
    let scratch = tempfile::tempdir().unwrap();
    let [path, folder, copy] = ["v", "b", "copy"].map(|name| scratch.path().join(name));
    let volume = cheap().size_bytes(1 << 20).create(path, &secret()).unwrap();
    volume.write_at(0, &[1; MIB]).unwrap();
    let report =
        BackupOptions::new().keep_last(1).back_up(&volume, &folder, |_, _| Ok(())).unwrap();
    let run = folder.join("packs").read_dir().unwrap().next().unwrap().unwrap().path();
    let (pack, backup) = (run.join("0000"), Backup::open(&folder, Some(report.root)).unwrap());
    let mut changed = std::fs::read(&pack).unwrap();
    // No tag covers this byte, so only the hashes can object.
    changed.push(0);
    let swap = |done, total| {
        if done == total {
            std::fs::write(&pack, &changed).unwrap();
        }
        Ok(())
    };
    let error = RestoreOptions::new().restore(&backup, &copy, || Ok(secret()), swap).unwrap_err();
    assert!(error.to_string().contains("has changed since") && !copy.exists(), "{error}");
}

#[test]
fn every_kept_version_holds_its_moment_through_trims_resizes_ciphers_and_snapshots() {
    // Each window lies across a border: of a nugget, of a leaf, and of a branch of the index.
    const WINDOWS: [u64; 3] = [0, (32 << 20) - MIB as u64 / 2, (4 << 30) - MIB as u64 / 2];
    let scratch = tempfile::tempdir().unwrap();
    let (folder, mut rng, full) = (scratch.path().join("b"), Rng(2), WINDOWS[2] + MIB as u64);
    let volume = cheap().size_bytes(full).create(scratch.path().join("v"), &secret()).unwrap();
    let (mut model, mut kept) = (vec![vec![0; MIB]; 3], VecDeque::new());
    for round in 0..40 {
        for _ in 0..rng.below(6) {
            let (window, start) = (rng.below(3), rng.below(MIB));
            let (at, length) =
                (WINDOWS[window] + start as u64, rng.below(MIB - start).min(200_000));
            let (kind, part) = (rng.below(8), &mut model[window][start..][..length]);
            part.fill(if kind < 3 { 0 } else { round });
            match kind {
                0..3 => volume.zero(at, length as u64),
                3 => volume.write_at_as(at, part, ["freestyle-min", "aegis256x4"][rng.below(2)]),
                _ => volume.write_at(at, part),
            }
            .unwrap();
        }
        match round {
            10 | 30 => {
                volume.resize(WINDOWS[1] + 4096, true).unwrap();
                model[1][4096..].fill(0);
                model[2].fill(0);
            }
            20 => volume.create_snapshot("from here on, temporary ones are used").unwrap(),
            _ => {}
        }
        let report =
            BackupOptions::new().keep_last(3).back_up(&volume, &folder, |_, _| Ok(())).unwrap();
        kept.push_back((report.root, volume.size_bytes(), model.clone()));
        kept.drain(..kept.len().saturating_sub(3));
        volume.resize(full, false).unwrap();

        let listed = Repository::in_folder(&folder).versions().unwrap();
        assert!(
            listed.iter().map(|it| (it.root, it.size_bytes)).eq(kept.iter().map(|it| (it.0, it.1)))
        );
        let (root, size_bytes, due) = &kept[0];
        let backup = Backup::open(&folder, Some(*root)).unwrap();
        backup.verify(|_, _| Ok(())).unwrap();
        let shown = RestoreOptions::new().open_in_place(backup, &secret()).unwrap();
        for (start, due) in WINDOWS.into_iter().zip(due).filter(|it| it.0 < *size_bytes) {
            let length = (size_bytes - start).min(MIB as u64) as usize;
            assert!(read(&shown, start + 1, length - 1) == due[1..length], "{round}");
        }
        shown.write_at(0, b"x").unwrap_err();
    }
}
