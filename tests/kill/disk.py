"""A volume served over NBD. Each block names its place and its write, so a stray one is recognised."""

import struct
from pathlib import Path
from random import Random
from threading import Event

import nbd

from model import Change, State
from programs import counts, require, run
from volume import Volume, busy_for_a_while, serials

BLOCK = 4096
DEPTH = 8
LABEL = struct.Struct("<QQ")


def block(index: int, version: int) -> bytes:
    return LABEL.pack(index, version) * (BLOCK // LABEL.size) if version else bytes(BLOCK)


def decode(image: bytes) -> State:
    state: State = {"size": len(image)}
    for index in range(len(image) // BLOCK):
        data = image[index * BLOCK : (index + 1) * BLOCK]
        label = LABEL.unpack_from(data)
        require(data == block(index, label[1]), f"block {index} is torn or misplaced; it starts with {label}")
        state[index] = label[1]
    counts["blocks verified"] += len(state) - 1
    return state


class Disk(Volume):
    name = "disk"

    def server_command(self) -> tuple[str, ...]:
        return ("flexcrypt-nbd", *self.access, "--socket", "disk/socket", "--pid-file", "disk/pid")

    def ready(self) -> bool:
        file = Path("disk/pid")
        try:
            return self.server is not None and file.read_text().strip() == str(self.server.pid)
        except FileNotFoundError:
            return False

    def read(self, *source: str) -> State:
        return decode(run("export", *source, "-"))

    def read_served(self) -> State:
        client = nbd.NBD()
        client.connect_unix("disk/socket")
        image = b"".join(client.pread(1 << 20, offset) for offset in range(0, client.get_size(), 1 << 20))
        client.shutdown()
        return decode(image)

    def load(self, random: Random, stop: Event) -> None:
        client = nbd.NBD()
        client.connect_unix("disk/socket")
        self.connected.set()
        busy = busy_for_a_while(stop)
        flying: dict[int, tuple[Change, bool]] = {}
        flush_share = random.choice((0.002, 0.02, 0.2))
        while flying or busy():
            while len(flying) < DEPTH and busy():
                if random.random() < flush_share:
                    change = self.history.send({})
                    flying[client.aio_flush()] = change, True
                elif request := self.request(client, random, [change for change, _ in flying.values()]):
                    flying[request[0]] = request[1], False
            if client.aio_in_flight():
                client.poll(100)
            for cookie in [cookie for cookie in flying if client.aio_command_completed(cookie)]:
                change, is_flush = flying.pop(cookie)
                change.answer()
                counts["requests answered"] += 1
                if is_flush:
                    self.history.flushed = max(self.history.flushed, change.sent)
        stop.wait()
        client.shutdown()

    def request(self, client: nbd.NBD, random: Random, flying: list[Change]) -> tuple[int, Change] | None:
        """Sends at most 1 MiB, which is atomic. NBD gives overlapping requests no order, so it skips those."""
        length = random.randint(1, random.choice((1, 1, 4, 32, 256)))
        first = random.randint(0, random.choice((1024, self.floor // BLOCK)) - length)
        places = range(first, first + length)
        if any(not change.versions.keys().isdisjoint(places) for change in flying):
            return None
        version = next(serials) if random.random() < 0.8 else 0
        change = self.history.send(dict.fromkeys(places, version))
        if version:
            data = bytearray().join(block(index, version) for index in places)
            return client.aio_pwrite(nbd.Buffer.from_bytearray(data), first * BLOCK), change
        return random.choice((client.aio_zero, client.aio_trim))(length * BLOCK, first * BLOCK), change
