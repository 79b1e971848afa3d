"""A mirrored volume with a counter, its server, and what the test expects of it."""

import json
import os
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Callable
from itertools import count
from pathlib import Path
from random import Random
from threading import Event
from time import monotonic
from typing import Any

from model import History, Moment, State
from programs import PATIENCE, counts, note, require, run, wait_until

SIZE = 32 << 20
KEEP = 3
CHEAP = ("--kdf-time", "0", "--kdf-memory", "8K")
serials = count(1)


def busy_for_a_while(stop: Event) -> Callable[[], bool]:
    """Background work yields to a client, so one that never rested would drag `--wait` out for minutes."""
    end = monotonic() + 2
    return lambda: not stop.is_set() and monotonic() < end


class Volume(ABC):
    name: str

    def __init__(self) -> None:
        os.mkdir(self.name)
        self.store, self.mirror, self.repo, self.key, self.spare_key, self.counter = (
            f"{self.name}/{file}" for file in ("store", "mirror", "repo", "key", "spare-key", "counter")
        )
        self.counter = f"file:{os.path.abspath(self.counter)}"
        self.server: subprocess.Popen[bytes] | None = None
        self.history = History({})
        self.connected = Event()  # Set by the client, since a revert is refused only from then on.
        self.size = self.floor = SIZE  # The client stays below the floor, and resizing above it.
        self.mirror_is = "whole"  # Or away, or back but perhaps not yet caught up.
        self.slots_changed = False  # Since the last rekey that is known to have ended.
        # A command that is cut leaves two possibilities, until the next audit.
        self.ciphers = {"chacha20"}
        self.spare_opens = {False}
        self.snapshots: dict[str, Moment] = {}
        self.unsure_snapshots: set[str] = set()
        self.backups: dict[str, Moment] = {}
        self.cut_backup: Moment | None = None

    @abstractmethod
    def server_command(self) -> tuple[str, ...]:
        """What serves the volume, in the foreground."""

    @abstractmethod
    def ready(self) -> bool:
        """Whether the server that was just started takes clients."""

    @abstractmethod
    def load(self, random: Random, stop: Event) -> None:
        """Changes the contents and tells the history, until told to stop or until an error."""

    @abstractmethod
    def read_served(self) -> State:
        """The contents, as a client of the server sees them."""

    @abstractmethod
    def read(self, *source: str) -> State:
        """The contents of a closed volume or a snapshot."""

    @property
    def access(self) -> tuple[str, ...]:
        degraded = () if self.mirror_is == "whole" else ("--degraded",)
        return (self.store, "--key-file", self.key, "--counter", self.counter, *degraded)

    def status(self) -> Any:
        return json.loads(run("status", *self.access, "--json"))

    def create(self) -> None:
        for key in (self.key, self.spare_key):
            Path(key).write_bytes(os.urandom(32))
        run("create", *self.access, "--size", str(SIZE), "--cipher", "chacha20", *CHEAP)
        run("mirror", "add", *self.access, "--store", self.mirror, "--cipher", "aes256-gcm", "--wait")
        self.serve()
        self.history = History(self.read_served())
        root = json.loads(run("backup", *self.access, self.repo, "--keep", str(KEEP), "--json"))["root"]
        self.backups[root] = Moment(History(self.history.base), 0)

    def launch(self) -> None:
        words = self.server_command()
        note(" ".join(words))
        with open("log", "a") as log:
            self.server = subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    def serve(self) -> None:
        if not self.server:
            self.launch()
            wait_until(lambda: self.alive() and self.ready(), "the server is ready")

    def alive(self) -> bool:
        code = self.server.poll() if self.server else None
        require(code is None, f"the {self.name}'s server ended by itself, with {code}")
        return self.server is not None

    def stop(self, kill: bool = False) -> None:
        if server := self.server:
            note(f"{'killing' if kill else 'stopping'} the {self.name}'s server")
            self.alive()
            server.kill() if kill else server.terminate()
            code = server.wait(PATIENCE)
            self.server = None
            require(code == (-9 if kill else 0), f"the {self.name}'s server exited with {code}")
            counts["kills of a server"] += kill

    def abandon(self) -> None:
        """Leaves nothing running, and the stores as they were at the failure."""
        if self.server:
            self.server.kill()
            self.server.wait()
