"""The list of snapshots, and which flake holds each flake of one."""

from typing import Callable, Iterator, NamedTuple

from layout import AREA
from record import LOST, Placed, Record
from wire import BLOCK, Fields, Refused

UNWRITTEN, KEPT, GIVEN_UP, CHILD = range(4)


class Snapshot(NamedTuple):
    number: int
    time: int
    size: int
    name: str


class Item(NamedTuple):
    nugget: int
    snapshot: int
    first: int
    kind: int
    flake: int
    flakes: int


class Area:
    """`read` gives a flake of the area, or nothing if that is damaged."""

    def __init__(self, nugget_flakes: int, read: Callable[[int], bytes | None]) -> None:
        self.flakes, self.read = nugget_flakes, read
        self.fixed = [(AREA + copy) * nugget_flakes for copy in (0, 1)]
        head = self.page(self.fixed)
        head.u32(), head.flag()
        self.losses = [(head.u32(), range(head.u32(), head.u32())) for _ in range(head.take(1)[0])]
        pages = map(self.page, head.each(lambda: [head.u64(), head.u64()]))
        self.snapshots = [snapshot for page in pages for snapshot in listed(page)]

    def page(self, copies: list[int]) -> Fields:
        for flake in copies:
            if plain := self.read(flake):
                return Fields(plain)
        raise Refused("neither copy of a page of the snapshots opens")

    def items(self, copies: list[int]) -> Iterator[Item]:
        page = self.page(copies)
        widths = (4, 4, 1, 1, 6, 16)
        for item in page.each(lambda: Item(*(int.from_bytes(page.take(n), "little") for n in widths))):
            yield from self.items([item.flake, item.flakes]) if item.kind == CHILD else [item]

    def find(self, name: str | None, number: int) -> Snapshot:
        for snapshot in self.snapshots:
            if snapshot.name == name or name is None and snapshot.number == number:
                return snapshot
        raise Refused("there is no such snapshot")

    def sources(self, snapshot: Snapshot, placed: Placed) -> dict[int, tuple[int, Record, int]]:
        """For each flake that is not zeros: the flake that holds it, with its record and block."""
        holders: dict[int, Item] = {}
        for item in self.items([flake + 1 for flake in self.fixed]):
            for i in range(self.flakes):
                if item.snapshot >= snapshot.number and item.flakes >> i & 1:
                    holders.setdefault(item.nugget * self.flakes + i, item)
        found = {flake: (flake, *place) for flake, place in placed.items() if flake not in holders}
        for flake, item in holders.items():
            kept = item.flake + flake % self.flakes - item.first
            if item.kind == KEPT and kept in placed:
                found[flake] = (kept, *placed[kept])
            elif item.kind == GIVEN_UP:
                found[flake] = (flake, Record(LOST), 0)
        for nuggets in (nuggets for last, nuggets in self.losses if snapshot.number <= last):
            end = min(nuggets.stop * self.flakes, snapshot.size // BLOCK)
            found |= {n: (n, Record(LOST), 0) for n in range(nuggets.start * self.flakes, end)}
        return found


def listed(page: Fields) -> list[Snapshot]:
    return page.each(lambda: Snapshot(page.u32(), page.u64(), page.u64(), page.text()))
