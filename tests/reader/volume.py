"""Reading a region of a volume from the store that holds it."""

import os
from functools import partial
from pathlib import Path

from counter import CounterFile
from flakes import Opener
from header import unlock
from image import Image
from layout import HEADERS, LOG, ROOT_BLOCKS, Layout, in_store
from log import Commit, chain
from record import WRITTEN, Placed, Record
from root import COMPLETE, choose_root
from tree import Tree
from wire import BLOCK, Refused, Stamp, require


class Volume:
    def __init__(self, path: Path, secret: bytes, region: int | None) -> None:
        self.file = path.open("rb")
        self.header, keys = unlock([self.read(block) for block in HEADERS], secret)
        roots = [self.read(block + 1, ROOT_BLOCKS) for block in HEADERS]
        self.root = choose_root(roots, self.header, keys)
        self.layout = Layout(self.header)
        self.opener = Opener(self.header.scheme, self.root.ciphers)
        self.number = self.root.primary if region is None else region
        found = self.root.regions[self.number]
        if found is None or (found.store, found.state) != (self.header.store, COMPLETE):
            raise Refused("the store has no such complete region")
        self.region = found

    def read(self, block: int, blocks: int = 1) -> bytes:
        return os.pread(self.file.fileno(), blocks * BLOCK, block * BLOCK)

    def read_region(self, block: int) -> bytes:
        return self.read(in_store(self.region.extents, block))

    def open(self, flake: int, record: Record, block: int) -> bytes | None:
        if record.state != WRITTEN:
            return None
        key, nugget = self.region.key(record.generation), flake // self.layout.flakes
        return self.opener.open(key, nugget, record, self.read_region(block))

    def is_torn(self, commit: Commit) -> bool:
        placed: Placed = {}
        commit.apply(self.number, placed)
        written = {flake: place for flake, place in placed.items() if place[0].state == WRITTEN}
        return bool(self.open_all(written).lost)

    def open_all(self, placed: Placed) -> Image:
        image = Image(self.root.size)
        for flake, place in sorted(placed.items()):
            if flake * BLOCK < self.root.size:
                image.add(flake, partial(self.open, flake, *place))
        return image

    def image(self, counter: CounterFile | None) -> Image:
        def is_counted(commit: Stamp) -> bool:
            return counter is not None and counter.names(self.header.volume_id, commit)

        half = self.header.log_blocks
        commits = chain([self.read(LOG + i * half, half) for i in (0, 1)], self.root, self.layout)
        require(all(c.failed_store != self.header.store for c in commits), "the store has failed")
        for last in commits[-1:]:
            if not last.synced_first and not is_counted(last.stamp) and self.is_torn(last):
                commits.pop()
        lineage = [*self.root.counted, self.root.head, *(commit.stamp for commit in commits)]
        require(counter is None or any(map(is_counted, lineage)), "the volume was rolled back")

        placed = Tree(self.region, self.layout, self.header.cipher, self.read_region).flakes()
        for commit in commits:
            commit.apply(self.number, placed)
        image = self.open_all(placed)
        image.commits = len(commits)
        return image
