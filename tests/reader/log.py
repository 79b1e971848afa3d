"""The commits since the last checkpoint."""

from dataclasses import dataclass

from layout import Layout
from primitives import VolumeKey, derive
from record import Placed, Record
from root import Root
from wire import BLOCK, Fields, Stamp, require

WRITE, TRIM, GATHER = 1, 2, 3


@dataclass
class Write:
    region: int
    flakes: Placed


class Commit:
    def __init__(self, plain: bytes, whole: bytes, key: VolumeKey, layout: Layout) -> None:
        fields = Fields(plain)
        self.blocks = len(whole) // BLOCK
        self.previous, self.generation, self.root = fields.stamp(), fields.u64(), fields.stamp()
        self.stamp = Stamp(self.previous.version + 1, derive(key.key, "chain", whole))
        self.synced_first, self.failed_store = fields.flag(), fields.u8() - 1
        self.changes: list[Write | range] = []
        while fields.left() and (kind := fields.u8()):
            if kind == WRITE:
                self.changes.append(parse_write(fields, layout))
            elif kind == TRIM:
                self.changes.append(range(fields.u64(), fields.u64()))
            else:
                require(kind == GATHER, f"a change is of kind {kind}")
                fields.take(9)

    def apply(self, region: int, placed: Placed) -> None:
        for change in self.changes:
            if isinstance(change, range):
                for flake in [flake for flake in placed if flake in change]:
                    del placed[flake]
            elif change.region == region:
                placed |= change.flakes


def parse_write(fields: Fields, layout: Layout) -> Write:
    write = Write(fields.u8(), {})
    first = fields.u32() * layout.flakes + fields.u8()
    count, block = fields.u8(), fields.u64()
    for i in range(count):
        write.flakes[first + i] = (Record.parse_with_extra(fields, layout.extra_room), block + i)
    return write


def chain(halves: list[bytes], root: Root, layout: Layout) -> list[Commit]:
    """The commits that follow the root's head."""
    found: dict[tuple[int, int], Commit] = {}
    for half, data in enumerate(halves):
        for block in range(len(data) // BLOCK):
            if envelope := root.key.open_envelope("commit", data[block * BLOCK :]):
                found[half, block] = Commit(*envelope, root.key, layout)

    commits: list[Commit] = []
    head = root.head
    for generation in (root.generation, root.generation + 1):
        block = 0
        while commit := found.get((generation % 2, block)):
            if (commit.previous, commit.generation) != (head, generation):
                break
            commits.append(commit)
            head, block = commit.stamp, block + commit.blocks

    require(all(c.stamp.version < head.version + 2 for c in found.values()), "the log is damaged")
    if commits:
        named = commits[-1].root
        require(named.version <= root.own.version and named.digest in root.marks, "a root is lost")
    return commits
