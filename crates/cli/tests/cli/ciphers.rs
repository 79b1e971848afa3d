//! `flexcrypt ciphers`.

use std::fs;

use serde_json::json;

use crate::rig::Rig;

#[test]
fn the_list_has_the_papers_scores() {
    let rig = Rig::new();
    let list = rig.json("ciphers");
    assert_eq!(list.as_array().unwrap().len(), 20);
    let expected = json!({
        "name": "freestyle-balanced", "rounds": 0.5, "randomization": 1.67, "expansion": 0.0,
        "key_bits": 256, "extra_bytes": 92, "auto": false,
    });
    assert_eq!(list[17], expected);
    let text = String::from_utf8(rig.ok("ciphers --min-rounds 0.5 --min-key-bits 256")).unwrap();
    let row = text.lines().nth(1).unwrap().split_whitespace().collect::<Vec<_>>();
    assert_eq!(row, ["chacha12", "0.5", "0", "1", "256", "0"]);
}

#[test]
fn measuring_gives_speeds_and_with_a_sensor_energy() {
    let rig = Rig::new();
    let line = "ciphers --measure --measure-time 5 --sysfs sys";
    for row in rig.json(line).as_array().unwrap() {
        assert!(row["seal_mb_s"].as_f64() > Some(0.0) && row["open_mb_s"].as_f64() > Some(0.0));
        assert_eq!(row.get("joules_per_gib"), Some(&json!(null)));
    }

    let line = format!("{line} --min-key-bits 512");
    fs::create_dir_all(rig.path("sys/class/hwmon/hwmon0")).unwrap();
    rig.write("sys/class/hwmon/hwmon0/name", "ina231\n");
    rig.fails(&line, 0, "energy is left out");
    rig.write("sys/class/hwmon/hwmon0/power1_input", "2000000\n");
    assert!(rig.json(&line)[0]["joules_per_gib"].as_f64() > Some(0.0));
    assert!(String::from_utf8(rig.ok(&line)).unwrap().contains("J/GiB"));
}

#[test]
fn the_picker_keeps_to_its_floor() {
    let rig = Rig::new();
    assert_eq!(
        rig.ok("ciphers --pick --min-rounds 1 --min-randomization 1"),
        b"freestyle-strong\n"
    );
    let picked = rig.json("ciphers --pick --min-rounds 1 --min-expansion 1");
    assert_eq!((&picked["rounds"], &picked["extra_bytes"]), (&json!(1.0), &json!(0)));
    rig.fails("ciphers --pick --min-randomization 1 --min-expansion 1", 2, "no cipher has");
    rig.fails("ciphers --min-rounds 2", 2, "no cipher has");
    rig.fails("ciphers --min-rounds NaN", 2, "such as 0.5");
}
