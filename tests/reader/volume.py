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
from snapshots import Area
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
        if self.root.has_area and (within := self.layout.in_area(block)) is not None:
            return self.read(in_store(self.region.area_extents, within))
        return self.read(in_store(self.region.extents, block))

    def open(self, flake: int, record: Record, block: int) -> bytes | None:
        if record.state != WRITTEN:
            return None
        key, nugget = self.region.key(record.generation), flake // self.layout.flakes
        return self.opener.open(key, nugget, record, self.read_region(block))

    def is_torn(self, commit: Commit) -> bool:
        placed: Placed = {}
        commit.apply(self.number, placed)
        written = [(flake, *place) for flake, place in placed.items() if place[0].state == WRITTEN]
        return bool(self.open_all(dict(enumerate(written)), len(written) * BLOCK).lost)

    def open_all(self, sources: dict[int, tuple[int, Record, int]], size: int) -> Image:
        image = Image(size)
        for flake, source in sorted(sources.items()):
            if flake * BLOCK < size:
                image.add(flake, partial(self.open, *source))
        return image

    def image(self, counter: CounterFile | None, name: str | None) -> Image:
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
        sources, size = {flake: (flake, *place) for flake, place in placed.items()}, self.root.size
        if name is not None or self.root.reverting:
            area = Area(
                self.layout.flakes,
                lambda flake: self.open(*sources[flake]) if flake in sources else bytes(BLOCK),
            )
            snapshot = area.find(name, self.root.reverting)
            sources, size = area.sources(snapshot, placed), size if name is None else snapshot.size
        image = self.open_all(sources, size)
        image.commits = len(commits)
        return image
