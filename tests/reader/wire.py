"""The field types of docs/reference/format.md, and the errors of this reader."""

from typing import Callable, NamedTuple, TypeVar

BLOCK = 4096
T = TypeVar("T")


class Refused(Exception):
    """The input is not what the format describes."""


class Stamp(NamedTuple):
    version: int
    digest: bytes


def require(condition: bool, complaint: str) -> None:
    if not condition:
        raise Refused(complaint)


def little(number: int, size: int) -> bytes:
    return number.to_bytes(size, "little")


class Fields:
    """Takes one field after another from the front of some bytes."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        self.at = 0

    def left(self) -> int:
        return len(self.data) - self.at

    def take(self, count: int) -> bytes:
        require(count <= self.left(), "a field is cut short")
        self.at += count
        return self.data[self.at - count : self.at]

    def zeros(self, count: int) -> None:
        require(not any(self.take(count)), "bytes that must be zero are not")

    def u8(self) -> int:
        return self.take(1)[0]

    def u16(self) -> int:
        return int.from_bytes(self.take(2), "little")

    def u32(self) -> int:
        return int.from_bytes(self.take(4), "little")

    def u64(self) -> int:
        return int.from_bytes(self.take(8), "little")

    def flag(self) -> bool:
        value = self.u8()
        require(value < 2, "a flag is neither 0 nor 1")
        return value == 1

    def text(self) -> str:
        return self.take(self.u16()).decode()

    def stamp(self) -> Stamp:
        return Stamp(self.u64(), self.take(32))

    def each(self, item: Callable[[], T]) -> list[T]:
        return [item() for _ in range(self.u16())]

    def opt(self, item: Callable[[], T]) -> T | None:
        return item() if self.flag() else None
