"""The commands that a round draws from, each with what it does to the expectations.

Each is a generator. It yields its command line, and learns the outcome, so that what holds before and
after stands in one place. One that does not apply at present returns without yielding.
"""

import json
from collections.abc import Generator
from dataclasses import dataclass
from math import inf
from random import Random
from time import monotonic

from disk import BLOCK, Disk
from model import Moment
from volume import CHEAP, KEEP, SIZE, Volume, serials

CIPHERS = ("chacha8", "chacha20", "aes256-gcm", "aes256-xts", "adiantum", "aegis256x4", "freestyle-min")


@dataclass
class Call:
    name: str
    arguments: tuple[str, ...] = ()
    refusal: str | None = None  # A phrase of the error with which it may exit with 6.
    must_refuse: bool = False


@dataclass
class Outcome:
    done: bool  # Otherwise it was cut, and may or may not have taken effect.
    output: bytes
    server_killed: bool


Command = Generator[Call, Outcome, None]


def capture(volume: Volume, call: Call) -> Generator[Call, Outcome, tuple[Outcome, Moment]]:
    started, flushed = monotonic(), volume.history.flushed
    outcome = yield call
    # A command that finds its server dead opens the volume itself, where only what was flushed is certain.
    since = flushed if outcome.server_killed else started
    return outcome, Moment(volume.history, since, monotonic() if outcome.done else inf)


def snapshot_create(volume: Volume, random: Random) -> Command:
    if len(volume.snapshots) < 4:
        name = f"s{next(serials)}"
        outcome, volume.snapshots[name] = yield from capture(volume, Call("snapshot create", (name,)))
        if not outcome.done:
            volume.unsure_snapshots.add(name)


def snapshot_delete(volume: Volume, random: Random) -> Command:
    if volume.snapshots:
        name = random.choice(list(volume.snapshots))
        if (yield Call("snapshot delete", (name,))).done:
            del volume.snapshots[name]
        else:
            volume.unsure_snapshots.add(name)


def snapshot_revert(volume: Volume, random: Random) -> Command:
    known = [(name, moment.state) for name, moment in volume.snapshots.items() if moment.state is not None]
    if fitting := [(name, state) for name, state in known if state.get("size", 0) <= volume.size]:
        name, state = random.choice(fitting)
        if volume.connected.is_set() or (volume.server and not isinstance(volume, Disk)):
            yield Call("snapshot revert", (name,), refusal="is using the volume", must_refuse=True)
            return
        places = {*state, *volume.history.base}.union(*(change.versions for change in volume.history.changes))
        change = volume.history.send({place: state.get(place, 0) for place in places - {"size"}}, ordered=False)
        change.durable = (yield Call("snapshot revert", (name,))).done


def backup(volume: Volume, random: Random) -> Command:
    recheck = ("--recheck",) * (random.random() < 0.2)
    outcome, moment = yield from capture(volume, Call("backup", (volume.repo, "--json", *recheck)))
    if outcome.done:
        volume.backups[json.loads(outcome.output)["root"]] = moment
        volume.backups = dict(list(volume.backups.items())[-KEEP:])
    else:
        volume.cut_backup = moment


def rekey(volume: Volume, random: Random) -> Command:
    # A half that misses a rekey is left out for good, as the manual says.
    if volume.mirror_is == "whole":
        keep = ("--keep-key-file", volume.spare_key) * (True in volume.spare_opens)
        wait = ("--wait",) * (random.random() < 0.4)
        outcome = yield Call("rekey", (*keep, *wait), refusal="an earlier rekey" if volume.slots_changed else None)
        if outcome.done and wait:
            volume.slots_changed = False


def switch(volume: Volume, random: Random) -> Command:
    cipher = random.choice(CIPHERS)
    outcome = yield Call("switch", ("--cipher", cipher, *random.choice(((), ("--converge",), ("--wait",)))))
    volume.ciphers = {cipher} if outcome.done else {cipher, *volume.ciphers}


def resize(volume: Volume, random: Random) -> Command:
    if isinstance(volume, Disk):
        size = random.randrange(volume.floor, SIZE + (9 << 20), 1 << 20)
        lost = dict.fromkeys(range(size // BLOCK, volume.size // BLOCK), 0)
        change = volume.history.send({"size": size, **lost}, ordered=False)
        change.durable = (yield Call("resize", ("--size", str(size), "--force"))).done
        volume.size = size


def key(volume: Volume, random: Random) -> Command:
    present = True in volume.spare_opens
    volume.slots_changed = True
    add = Call("key add", ("--slot", "1", "--new-key-file", volume.spare_key, *CHEAP))
    outcome = yield Call("key remove", ("--slot", "1")) if present else add
    volume.spare_opens = {not present} if outcome.done else {False, True}


def check(volume: Volume, random: Random) -> Command:
    if volume.mirror_is == "whole":
        yield Call("check")


COMMANDS = (*[snapshot_create, backup] * 2, snapshot_delete, snapshot_revert, rekey, switch, resize, key, check)
