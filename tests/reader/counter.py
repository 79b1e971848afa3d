"""A counter file."""

from pathlib import Path

from primitives import hash256
from wire import Fields, Stamp, require

MAGIC = b"FlexCrypt counter 1\n"


class CounterFile:
    def __init__(self, path: Path) -> None:
        fields = Fields(path.read_bytes())
        require(fields.take(len(MAGIC)) == MAGIC and fields.left() == 56, "no counter file")
        self.volume_id, self.value = fields.take(16), fields.stamp()

    def names(self, volume_id: bytes, commit: Stamp) -> bool:
        return (self.volume_id, self.value) == (volume_id, (commit.version, hash256(commit.digest)))
