"""One round: a few commands, usually under load, of which the last meets a SIGKILL."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from random import Random
from threading import Event

import nbd

from commands import COMMANDS, Outcome
from programs import PATIENCE, counts, finish, note, require, start, wait_until
from volume import SIZE, Volume

# How long each command last took, so that kills land all over it however fast the build is.
durations: dict[tuple[str, str, bool], float] = {}


def play(volume: Volume, random: Random) -> None:
    mode = random.choices(("loaded", "idle", "closed"), weights=(7, 1, 2))[0]
    victim = "command" if mode == "closed" else random.choice(("server", "command", "both"))
    note(f"--- {volume.name}, {mode}, to kill: {victim}")
    if volume.mirror_is == "whole" and random.random() < 0.08:
        # A switch may have made the mirror the serving copy. Without it, the other's cipher applies.
        volume.ciphers = {region["cipher"] for region in volume.status()["regions"] if region["number"] == 0}
        volume.stop()
        move_mirror(volume, volume.mirror, f"{volume.mirror}.away", "away")
    volume.stop() if mode == "closed" else volume.serve()
    volume.floor = min(volume.size, random.choice((SIZE - (8 << 20), volume.size)))

    stop, doomed = Event(), Event()
    with ThreadPoolExecutor(1) as pool:
        try:
            client = None
            if mode == "loaded":
                client = pool.submit(load, volume, Random(random.random()), stop, doomed)
                wait_until(lambda: volume.connected.is_set() or client.done(), "the client is connected")
            for last in [False] * random.randrange(4) + [True]:
                time.sleep(random.uniform(0, 0.15) if client else 0)
                if volume.mirror_is == "away" and random.random() < 0.15:
                    move_mirror(volume, f"{volume.mirror}.away", volume.mirror, "back")
                command(volume, random, victim if last else None, doomed)
            # A server must outlive a command, and go on serving while it cancels that.
            time.sleep(random.uniform(0, 0.2) if volume.server else 0)
            stop.set()
            if client:
                client.result(PATIENCE)
        except BaseException:
            stop.set()
            volume.abandon()
            raise
    volume.connected.clear()
    if volume.server:
        # Only once it has ended is it certain what became of the command.
        volume.stop()
        volume.history.flushed = time.monotonic()
    if random.random() < 0.2:
        volume.launch()
        time.sleep(random.uniform(0, 0.05))
        volume.stop(kill=True)
        counts["kills of a server as it starts"] += 1


def move_mirror(volume: Volume, old: str, new: str, state: str) -> None:
    note(f"the mirror is {state}")
    os.rename(old, new)
    volume.mirror_is = state
    counts[f"mirror {state}"] += 1


def load(volume: Volume, random: Random, stop: Event, doomed: Event) -> None:
    try:
        volume.load(random, stop)
    except (nbd.Error, OSError):
        if not doomed.is_set():
            raise


def command(volume: Volume, random: Random, victim: str | None, doomed: Event) -> None:
    call = None
    while not call:
        steps = random.choice(COMMANDS)(volume, random)
        call = next(steps, None)
        # Once its server is killed, such a command would succeed.
        if call and call.must_refuse and victim:
            call = None
    kind = (volume.name, call.name, volume.server is None)
    share, started = random.random(), time.monotonic()
    process = start("flexcrypt", *call.name.split(), *volume.access, *call.arguments)
    if victim:
        time.sleep(share * durations.get(kind, 0.02))
        if victim != "server":
            process.kill()
        if victim != "command":
            doomed.set()
            volume.stop(kill=True)
    code, output, errors = finish(process)

    killed = code == -9 and victim in ("command", "both")
    # Even without its server, a command has no cause to crash, or to report damage or a rollback.
    cut = killed or (doomed.is_set() and code in (1, 6))
    counts["kills of a command"] += killed
    if not cut and code == 6 and call.refusal is not None and call.refusal in errors:
        counts[f"{call.name}: refused"] += 1
        return
    require(cut or code == 0, f"`{call.name}` exited with {code}: {errors}{output.decode()}")
    require(not call.must_refuse, f"`{call.name}` was not refused")
    counts[f"{call.name}: {'cut' if cut else 'completed'}"] += 1
    if not victim:
        durations[kind] = time.monotonic() - started
    with suppress(StopIteration):
        steps.send(Outcome(not cut, output, doomed.is_set()))
