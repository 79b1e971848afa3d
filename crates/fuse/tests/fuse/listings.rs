//! Listing a folder while it changes.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use flexcrypt_fuse::MountOptions;

use crate::rig::Rig;

/// Enough for a listing to take several requests.
const FILES: usize = 2000;

/// Calls `change` with each name that a listing gives, and demands each first name once.
fn list_while(change: impl Fn(&Path, &str)) {
    // With `relatime` the kernel does not cache listings.
    for relatime in [false, true] {
        let rig = Rig::with(32 << 20, &MountOptions { relatime, ..Default::default() });
        rig.shell(&format!("seq {FILES} | xargs touch"));
        let mut seen = BTreeSet::new();
        for entry in fs::read_dir(rig.path("")).unwrap() {
            let name = entry.unwrap().file_name().into_string().unwrap();
            assert!(seen.insert(name.trim_end_matches('x').to_owned()), "{name} came twice");
            change(rig.mount.folder(), &name);
        }
        assert_eq!(seen, (1..=FILES).map(|number| number.to_string()).collect());
    }
}

fn save(folder: &Path, name: &str) {
    fs::write(folder.join("new"), "").unwrap();
    fs::rename(folder.join("new"), folder.join(name)).unwrap();
}

#[test]
fn saving_files_by_rename_neither_repeats_nor_hides_them() {
    list_while(|folder, name| {
        save(folder, name);
        save(folder, &(FILES + 1 - name.parse::<usize>().unwrap()).to_string());
    });
}

#[test]
fn copying_or_renaming_each_file_ends() {
    list_while(|folder, name| fs::write(folder.join(format!("{name}.copy")), "").unwrap());
    list_while(|folder, name| {
        fs::rename(folder.join(name), folder.join(format!("{name}x"))).unwrap()
    });
}

#[test]
fn starting_again_shows_what_is_new() {
    let script = "
folder = os.open('.', os.O_RDONLY)
for name in 'ab': open(name, 'w'); print(*sorted(os.listdir(folder)))";
    assert_eq!(Rig::new(8 << 20).python(script), "a\na b");
}
