"""The records of a region as of the last checkpoint."""

from typing import Callable

from layout import Layout
from primitives import derive, unseal
from record import HAS_EXTRA, LOST, NO_TAG, WRITTEN, Placed, Record
from root import Region
from wire import BLOCK, Fields, Refused, little

TOP_LEVEL = 5
TOUCHED, PLACE, LONG, INTERVALS = 1, 2, 4, 8


class Entry:
    def __init__(self, data: bytes) -> None:
        self.data = data
        self.flags, self.generation, self.sole_cipher = data[:3]
        self.nonce, self.tag = data[4:16], data[16:32]
        written = int.from_bytes(data[32:48], "little") if self.flags & TOUCHED else 0
        self.written = [bit for bit in range(128) if written >> bit & 1]
        self.slot = int.from_bytes(data[48:52], "little")

    def interval_record(self, flake: int) -> Record:
        second, third = self.data[28:30]
        at = 4 if flake < second else 16 if flake < third else 52
        keycount = (int.from_bytes(self.data[at : at + 12], "little") + flake) % 2**96
        return Record(WRITTEN, self.sole_cipher, self.generation, NO_TAG, little(keycount, 12))


class Tree:
    def __init__(
        self, region: Region, layout: Layout, cipher: str, read: Callable[[int], bytes]
    ) -> None:
        self.region, self.layout, self.cipher, self.read = region, layout, cipher, read

    def flakes(self) -> Placed:
        return self.below(Entry(self.region.top), TOP_LEVEL, 0)

    def below(self, entry: Entry, level: int, index: int) -> Placed:
        if not entry.written:
            return {}
        if level == 0:
            first, block = index * self.layout.flakes, self.layout.slot(entry.slot)
            return {first + i: (record, block + i) for i, record in self.leaf(entry, index).items()}
        page = self.page(entry, level, index)
        if page is None:
            raise Refused("neither copy of a branch opens")
        placed: Placed = {}
        for child in entry.written:
            placed |= self.below(Entry(page[64 * child :][:64]), level - 1, 64 * index + child)
        return placed

    def leaf(self, entry: Entry, nugget: int) -> dict[int, Record]:
        if entry.flags & INTERVALS:
            return {i: entry.interval_record(i) for i in entry.written}
        page = self.page(entry, 0, nugget)
        if page is None:
            return {i: Record(LOST) for i in entry.written}
        records = {i: Record.parse(Fields(page[32 * i :])) for i in entry.written}
        room = self.layout.extra_room
        for i, record in records.items():
            if record.flags & HAS_EXTRA:
                record.extra = page[BLOCK + i * room :][:room]
        return records

    def page(self, entry: Entry, level: int, index: int) -> bytes | None:
        key = derive(self.region.key(entry.generation), "page", bytes([level]) + little(index, 4))
        blocks = self.layout.leaf_blocks if entry.flags & LONG else 1
        for first in self.layout.page(level, index, int(entry.flags & PLACE != 0)):
            sealed = b"".join(self.read(first + i) for i in range(blocks))
            if plain := unseal(self.cipher, key, entry.nonce, sealed, entry.tag):
                return plain
        return None
