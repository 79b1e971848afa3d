"""Reading a version in a backup folder with a history, as docs/reference/repository.md has it."""

from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import Callable, NamedTuple, TypeVar

from backup import unwrap
from ciphers import open_message
from header import unlock
from image import Image
from primitives import derive, hash256
from root import Root
from wire import BLOCK, Fields, Refused, little, require

START = b"FlexCrypt backup" + little(2, 4)
GROUP_FLAKES, BRANCH_GROUPS = 8192, 128
UNWRITTEN, LOST = 0, 1
T = TypeVar("T")


class Place(NamedTuple):
    pack: int
    offset: int
    length: int


def place(fields: Fields) -> Place:
    return Place(fields.u32(), fields.u32(), fields.u32())


def many(fields: Fields, item: Callable[[], T]) -> list[T]:
    return [item() for _ in range(fields.u32())]


def version_file(folder: Path, root: str) -> bytes:
    catalog = (folder / "manifest").read_bytes()
    require(sha256(catalog[:-32]).digest() == catalog[-32:], "the catalog is damaged")
    fields = Fields(catalog)
    require(fields.take(28) == START + b"catalog\n", "no catalog")
    fields.take(16 + 16 + 8 + 4 * 4), many(fields, lambda: fields.take(40))
    for epoch, listed, _ in many(fields, lambda: (fields.u64(), fields.take(32), fields.take(24))):
        if listed.hex() == root:
            data = (folder / f"versions/{epoch:012x}-{root}").read_bytes()
            require(sha256(data).digest() == listed, "the version is damaged")
            return data
    raise Refused("the catalog has no such version")


class Version:
    def __init__(self, folder: Path, root: str, secret: bytes) -> None:
        fields = Fields(version_file(folder, root))
        require(fields.take(28) == START + b"version\n", "no version")
        fields.take(16 + 3 * 8 + 16 + 4)
        self.packs: dict[int, tuple[bytes, bytes]] = {}
        many(fields, lambda: self.read_run(folder, fields))
        self.top = many(fields, lambda: (fields.u32(), place(fields)))
        head, summary = fields.data[: fields.at], fields.take(fields.left())
        self.header, (self.key, *_) = unlock([summary[:BLOCK]], secret)
        sealed, _ = unwrap(self.key, "backup", summary[BLOCK:])
        require(sealed.take(32) == hash256(bytes(32) + sha256(head).digest()), "the version is forged")
        self.root = Root(sealed.take(sealed.left()), self.key)

    def read_run(self, folder: Path, fields: Fields) -> None:
        epoch, salt, first, digest = fields.u64(), fields.take(16), fields.u32(), fields.take(32)
        run = folder / f"packs/{epoch:012x}-{salt.hex()}"
        hashes = (run / "hashes").read_bytes()
        require(sha256(hashes).digest() == digest, "the hashes are damaged")
        for at, (length, share) in enumerate(many(fields, lambda: (fields.u32(), fields.u8()))):
            if share:
                data = (run / f"{at:04x}").read_bytes()
                require((len(data), sha256(data).digest()) == (length, hashes[32 * at :][:32]), "a pack is damaged")
                self.packs[first + at] = salt, data

    def open(self, at: Place, cipher: str, length: int) -> bytes:
        salt, data = self.packs[at.pack]
        stored = data[at.offset :][: at.length]
        key = derive(self.key.key, "pack", salt + little(at.pack, 4) + cipher.encode())
        plain = open_message(cipher, key, little(at.offset, 12), stored[:length], stored[-16:], stored[length:-16])
        if plain is None:
            raise Refused("a message in a pack does not open")
        return plain

    def page(self, at: Place) -> Fields:
        return Fields(self.open(at, self.header.cipher, at.length - 16))

    def leaf(self, at: Place) -> dict[int, Callable[[], bytes | None]]:
        if not at.length:
            return {}
        fields = self.page(at)
        flakes = self.leaf(place(fields))
        for _ in range(fields.u32()):
            first, count, kind = fields.u16(), fields.u16(), fields.u8()
            if kind > LOST:
                cipher, _, start = self.root.ciphers[fields.u8()], fields.take(12), place(fields)
            for i in range(count):
                flakes.pop(first + i, None)
                if kind == LOST:
                    flakes[first + i] = lambda: None
                elif kind != UNWRITTEN:
                    own = start._replace(offset=start.offset + i * start.length)
                    flakes[first + i] = partial(self.open, own, cipher, BLOCK)
        return flakes

    def image(self) -> Image:
        image = Image(self.root.size)
        for number, at in self.top:
            branch = self.page(at)
            for group in range(number * BRANCH_GROUPS, (number + 1) * BRANCH_GROUPS):
                for flake, opener in sorted(self.leaf(place(branch)).items()):
                    image.add(group * GROUP_FLAKES + flake, opener)
        return image
