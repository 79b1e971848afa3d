"""What is known of one flake."""

from dataclasses import dataclass

from wire import Fields

UNWRITTEN, WRITTEN, LOST = 0, 1, 2
HAS_EXTRA, NO_TAG = 1, 4


@dataclass
class Record:
    state: int
    cipher: int = 0
    generation: int = 0
    flags: int = 0
    keycount: bytes = b""
    tag: bytes = b""
    extra: bytes = b""

    @staticmethod
    def parse(fields: Fields) -> "Record":
        state, cipher, generation, flags = fields.take(4)
        return Record(state, cipher, generation, flags, fields.take(12), fields.take(16))

    @staticmethod
    def parse_with_extra(fields: Fields, extra_room: int) -> "Record":
        record = Record.parse(fields)
        record.extra = fields.take(extra_room if record.flags & HAS_EXTRA else 0)
        return record


# By flake: its record, and the block of the region at which it lies.
Placed = dict[int, tuple[Record, int]]
