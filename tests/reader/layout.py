"""Which block of a store or of a region holds what."""

from header import Header
from wire import BLOCK, Refused

HEADERS = (0, 272)
ROOT_BLOCKS = 15
LOG = 288
AREA = 2**29


def branches(group: int) -> int:
    return 1 + sum(group % 64**k == 0 for k in range(1, 5))


def branches_before(group: int) -> int:
    return group + sum(-(-group // 64**k) for k in range(1, 5))


def in_store(extents: list[tuple[int, int]], block: int) -> int:
    for first, blocks in extents:
        if block < blocks:
            return first + block
        block -= blocks
    raise Refused("a block lies past its region's extents")


class Layout:
    """Numbers the blocks of a region."""

    def __init__(self, header: Header) -> None:
        self.flakes = header.nugget_bytes // BLOCK
        self.extra_room = header.extra_room
        self.leaf_blocks = 1 + -(-self.flakes * header.extra_room // BLOCK)
        self.spares = 2 * header.spare_slots
        self.first_slot = 10 + 2 * header.data_blocks

    def group(self, group: int) -> int:
        own = branches_before(group)
        second_copies = branches_before(group + 1) - branches(0)
        pages = 2 * (own + second_copies) + 128 * self.leaf_blocks * group
        return self.first_slot + (self.spares + 64 * group) * self.flakes + pages

    def leaves(self, group: int) -> int:
        return self.group(group) + 2 * branches(group)

    def second_copies(self, group: int) -> int:
        return self.leaves(group - 1) + 128 * self.leaf_blocks if group else 0

    def in_area(self, block: int) -> int | None:
        """Where a block lies in the extents of the snapshot area, if it does."""
        group, copies = self.group(AREA // 64), self.second_copies(AREA // 64)
        return 10 + block - group if block >= group else block - copies if block >= copies else None

    def slot(self, slot: int) -> int:
        if slot < self.spares:
            return self.first_slot + slot * self.flakes
        group, within = divmod(slot - self.spares, 64)
        return self.second_copies(group + 1) + 2 * branches(group + 1) + within * self.flakes

    def page(self, level: int, index: int, place: int) -> list[int]:
        """The first block of each copy."""
        group, within = divmod(index * 64**level, 64)
        if level == 0:
            return [self.leaves(group) + (64 * place + within) * self.leaf_blocks]
        starts = (self.group(group), self.second_copies(group))
        return [start + 2 * (level - 1) + place for start in starts]
