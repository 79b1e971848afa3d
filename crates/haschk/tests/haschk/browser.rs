//! The extension, in Chromium.

use std::fs;

use crate::rig::{Daemon, Rig, wait_for};
use crate::web::Web;

#[test]
fn the_extension_warns_and_quarantines_only_when_it_must() {
    let (rig, web) = (Rig::new(), Web::start());
    rig.publish("good", "plain.test");
    rig.publish("malware", "evil.test");
    let said =
        rig.haschk(0, &format!("install-host --user-data-dir {}", rig.path("browser").display()));
    let mut chromium = rig.command("chromium");
    chromium.args([
        "--headless=new",
        "--no-sandbox",
        "--disable-gpu",
        "--no-first-run",
        "--remote-debugging-port=0",
    ]);
    chromium.args([
        "--disable-background-networking",
        "--no-proxy-server",
        "--user-data-dir=browser",
    ]);
    chromium.arg("--host-resolver-rules=MAP *.test 127.0.0.1, MAP * ~NOTFOUND");
    chromium.arg(format!("--load-extension={}", said.lines().last().unwrap()));
    let _chromium = Daemon::start(chromium.arg("about:blank"));

    let port = || {
        Some(
            fs::read_to_string(rig.path("browser/DevToolsActivePort"))
                .ok()?
                .split_once('\n')?
                .0
                .to_owned(),
        )
    };
    let debugger = format!("http://127.0.0.1:{}/json", wait_for("Chromium", port));
    let agent: ureq::Agent = ureq::Agent::config_builder().proxy(None).build().into();
    let targets = || agent.get(&debugger).call().unwrap().into_body().read_to_string().unwrap();
    let warnings = || {
        targets()
            .lines()
            .filter(|it| {
                it.contains("\"url\"") && it.contains("warning.html") && !it.contains("probe")
            })
            .map(String::from)
            .collect::<Vec<_>>()
    };
    // It is listed before it listens. This file is caught only if its redirects were seen.
    wait_for("the extension", || {
        let place = "short.test/page/short.test/go/plain.test/go/evil.test/file/malware/probe.txt";
        agent.put(format!("{debugger}/new?{}", web.url(place))).send_empty().unwrap();
        std::thread::sleep(std::time::Duration::from_secs(1));
        targets().contains("quarantined").then_some(())
    });

    for (place, outcome) in [
        ("plain.test/page/short.test/go/evil.test/file/good/a.txt", "a.txt"),
        ("short.test/page/short.test/file/anything/b.txt", "b.txt"),
        ("plain.test/page/plain.test/file/changed/c.txt", "c.txt.quarantined"),
        ("plain.test/page/evil.test/file/malware/d.txt", "d.txt.quarantined"),
        (
            "short.test/page/short.test/go/plain.test/go/evil.test/file/malware/e.txt",
            "e.txt.quarantined",
        ),
        ("plain.test/inline/f.txt", "f.txt.quarantined"),
    ] {
        agent.put(format!("{debugger}/new?{}", web.url(place))).send_empty().unwrap();
        wait_for(outcome, || rig.path("Downloads").join(outcome).exists().then_some(()));
    }
    let warnings = wait_for("the warnings", || Some(warnings()).filter(|it| it.len() >= 4));
    assert!(
        warnings.len() == 4 && warnings.iter().all(|it| it.contains("plain.test")),
        "{warnings:?}"
    );
    assert_eq!(
        rig.shell("ls Downloads | grep -v probe | xargs"),
        "a.txt b.txt c.txt.quarantined d.txt.quarantined e.txt.quarantined f.txt.quarantined\n"
    );
}
