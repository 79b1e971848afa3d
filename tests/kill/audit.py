"""Looks at a volume after a kill, with no repair or cleanup first, and settles what the kill left open."""

import json
import os
from math import inf
from random import Random

from model import History, State
from programs import counts, finish, require, run, start, wait_until
from volume import KEEP, Volume


def audit(volume: Volume, random: Random, thorough: bool) -> None:
    # Readers recover in memory and a server on disk, so either must cope with coming first.
    if not volume.server and random.random() < 0.3:
        contents(volume, volume.read(*volume.access))
        check(volume)
    volume.serve()
    contents(volume, volume.read_served())
    settings(volume)
    snapshots(volume)
    check(volume)
    backups(volume)
    if volume.mirror_is == "back" and (thorough or random.random() < 0.5):
        mirror(volume)
    if thorough:
        restores(volume)


def contents(volume: Volume, state: State) -> None:
    volume.history.judge(state, volume.history.flushed, inf, f"the {volume.name}")
    volume.history = History(state)
    volume.size = state.get("size", volume.size)


def check(volume: Volume) -> None:
    """A store that is out of use counts as one bad copy. Nothing else may be amiss."""
    code, output, errors = finish(start("flexcrypt", "check", *volume.access, "--json"))
    clean = code == 0 and json.loads(output)["clean"]
    degraded = code == 4 and "one of its two stores out of use" in errors
    legal = {"whole": clean, "away": degraded, "back": clean or degraded}[volume.mirror_is]
    require(legal, f"check exited with {code} while the mirror is {volume.mirror_is}: {errors}{output.decode()}")


def settings(volume: Volume) -> None:
    cipher = volume.status()["cipher"]
    require(cipher in volume.ciphers, f"the cipher is {cipher}, and not one of {volume.ciphers}")
    code, _, errors = finish(start("flexcrypt", "status", volume.store, "--key-file", volume.spare_key))
    require(code in {0 if opens else 3 for opens in volume.spare_opens}, f"the spare key gave {code}: {errors}")
    volume.ciphers, volume.spare_opens = {cipher}, {code == 0}


def snapshots(volume: Volume) -> None:
    listed = {entry["name"] for entry in json.loads(run("snapshot", "list", *volume.access, "--json"))}
    for name in volume.unsure_snapshots - listed:
        del volume.snapshots[name]
    volume.unsure_snapshots.clear()
    require(listed == set(volume.snapshots), f"the snapshots are {listed}, and not {set(volume.snapshots)}")
    for name, moment in volume.snapshots.items():
        moment.judge(volume.read(*volume.access, "--snapshot", name), f"snapshot {name}")
        counts["snapshots verified"] += 1


def backups(volume: Volume) -> None:
    listed = [entry["root"] for entry in json.loads(run("backups", volume.repo, "--json"))]
    if volume.cut_backup and listed and listed[-1] not in volume.backups:
        volume.backups = dict([*volume.backups.items(), (listed[-1], volume.cut_backup)][-KEEP:])
    volume.cut_backup = None
    require(listed == list(volume.backups), f"the backups are {listed}, and not {list(volume.backups)}")


def restores(volume: Volume) -> None:
    for root, moment in volume.backups.items():
        run("verify-backup", volume.repo, "--root", root)
        run("restore", volume.repo, "restored", "--root", root, "--key-file", volume.key)
        moment.judge(volume.read("restored", "--key-file", volume.key, "--accept-rollback"), f"backup {root}")
        os.remove("restored")
        counts["backups restored"] += 1


def mirror(volume: Volume) -> None:
    def whole() -> bool:
        status = volume.status()
        roles = sorted(region["role"] for region in status["regions"])
        return roles == ["mirror", "serving"] and len(status["stores"]) == 2

    wait_until(whole, "the mirror has caught up", interval=0.2)
    volume.mirror_is = "whole"
    check(volume)
    counts["mirror caught up"] += 1
