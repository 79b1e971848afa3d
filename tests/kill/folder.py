"""A mounted volume. A file's contents follow from its version, which also travels with a rename."""

import os
import subprocess
from pathlib import Path
from random import Random
from threading import Event
from time import monotonic

from model import State
from programs import counts, require, run
from volume import Volume, busy_for_a_while, serials

MOUNT, VIEW = Path("folder/mount"), Path("folder/view")
NAMES = [f"file-{number}" for number in range(40)]
UNFINISHED = -1  # The version of a file that is not yet written and synced.


def contents(version: int) -> bytes:
    random = Random(version)
    return version.to_bytes(8, "little") + random.randbytes(random.randrange(random.choice((100, 9000, 400_000))))


def decode(folder: Path) -> State:
    state: State = {}
    for file in folder.iterdir():
        data = file.read_bytes()
        version = int.from_bytes(data[:8], "little")
        whole = contents(version)
        if version and data != whole:
            fits = len(data) <= len(whole) and all(found in (0, due) for found, due in zip(data, whole))
            require(fits, f"{file} has bytes that were never written to it")
        state[file.name] = version if version and data == whole else UNFINISHED
    counts["files verified"] += len(state)
    return state


class Folder(Volume):
    name = "folder"

    def server_command(self) -> tuple[str, ...]:
        return ("flexcrypt", "mount", *self.access, str(MOUNT), "--foreground")

    def ready(self) -> bool:
        try:
            # The kernel may answer stat for a dead mount from its cache, but never statvfs.
            return os.path.ismount(MOUNT) and os.statvfs(MOUNT).f_blocks != os.statvfs(".").f_blocks
        except OSError:
            return False

    def read_served(self) -> State:
        return decode(MOUNT)

    def read(self, *source: str) -> State:
        run("mount", *source, str(VIEW), "--read-only")
        try:
            return decode(VIEW)
        finally:
            run("unmount", str(VIEW))

    def load(self, random: Random, stop: Event) -> None:
        self.connected.set()
        busy = busy_for_a_while(stop)
        files = dict(self.history.base)
        while busy():
            name, other = random.sample(NAMES, 2)
            if fresh := not files.get(name):
                version = next(serials)
                change = self.history.send({name: UNFINISHED})
                with open(MOUNT / name, "xb") as file:
                    change.answer()
                    change = self.history.send({name: version})
                    file.write(contents(version))
                    file.flush()
                    os.fsync(file.fileno())
            elif random.random() < 0.5:
                change = self.history.send({name: 0, other: files[name]})
                os.rename(MOUNT / name, MOUNT / other)
            else:
                change = self.history.send({name: 0})
                os.unlink(MOUNT / name)
            change.answer()
            if fresh:
                self.history.flushed = monotonic()
            files.update(change.versions)
            counts["file operations answered"] += 1

    def abandon(self) -> None:
        super().abandon()
        subprocess.run(("fusermount3", "-uzq", MOUNT), check=False)
