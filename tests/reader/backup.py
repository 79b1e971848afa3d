"""Reading a backup folder."""

from functools import partial
from hashlib import sha256
from pathlib import Path

from flakes import Opener
from header import Header, unlock
from image import Image
from primitives import VolumeKey, derive, hash256
from record import LOST, WRITTEN, Record
from root import Root
from wire import BLOCK, Fields, Refused, require

MAGIC = b"FlexCrypt backup"
ENTRY_BYTES = 56


def merkle_root(parts: list[bytes]) -> bytes:
    level = [sha256(part).digest() for part in parts]
    while len(level) > 1:
        pairs = [level[at : at + 2] for at in range(0, len(level), 2)]
        level = [sha256(b"".join(pair)).digest() if pair[1:] else pair[0] for pair in pairs]
    return level[0]


def unwrap(key: VolumeKey, label: str, data: bytes) -> tuple[Fields, Fields]:
    """The plaintext of the envelope that starts `data`, and what follows it."""
    envelope = key.open_envelope(label, data)
    if envelope is None:
        raise Refused(f"an envelope with the label {label} does not open")
    return Fields(envelope[0]), Fields(data[len(envelope[1]) :])


def add_chunk(image: Image, folder: Path, entry: bytes, header: Header, key: VolumeKey) -> bytes:
    """Gives the chunk's fingerprint."""
    fields = Fields(entry)
    nugget, length, digest, voucher = fields.u32(), fields.u32(), fields.take(32), fields.take(16)
    group = folder / f"chunks/{nugget >> 20:03x}/{nugget >> 10 & 1023:03x}"
    data = (group / f"{nugget:08x}-{digest.hex()}-{voucher.hex()}").read_bytes()
    require((len(data), sha256(data).digest()) == (length, digest), "a chunk is damaged")

    head, blocks = unwrap(key, "chunk", data)
    require(head.u32() == nugget, "a chunk is of another nugget")
    fingerprint, chunk_key = head.take(32), head.take(32)
    opener = Opener(header.scheme, head.each(head.text))
    records = head.each(lambda: Record.parse_with_extra(head, header.extra_room))
    for flake, record in enumerate(records, nugget * header.nugget_bytes // BLOCK):
        if record.state == WRITTEN:
            image.add(flake, partial(opener.open, chunk_key, nugget, record, blocks.take(BLOCK)))
        elif record.state == LOST:
            image.lost.append(flake)
    require(not blocks.left(), "a chunk is too long")

    due = derive(key.key, "vouch", fingerprint + entry[:40])[:16]
    is_whole = all(record.state != LOST for record in records)
    require(voucher == (due if is_whole else bytes(16)), "a voucher is wrong")
    return fingerprint


def read_backup(folder: Path, secret: bytes) -> Image:
    fields = Fields((folder / "manifest").read_bytes())
    require((fields.take(16), fields.u32()) == (MAGIC, 1), "no backup of version 1")
    volume_id, size, _time, count = fields.take(16), fields.u64(), fields.u64(), fields.u32()
    summary = fields.take(fields.u32())
    head = fields.data[: fields.at]
    entries = [fields.take(ENTRY_BYTES) for _ in range(count)]
    require(fields.take(fields.left()) == merkle_root([head, *entries]), "the root is wrong")

    header, (key, *_) = unlock([summary[:BLOCK]], secret)
    sealed, _ = unwrap(key, "backup", summary[BLOCK:])
    listed, root = sealed.take(32), Root(sealed.take(sealed.left()), key)
    require(root.header == header.own, "the summary has another header")
    require((volume_id, size) == (header.volume_id, root.size), "the head is not the summary's")

    image, seen = Image(root.size), bytes(32)
    for entry in entries:
        seen = hash256(seen + add_chunk(image, folder, entry, header, key))
    require(seen == listed, "the chunks are not those of the summary")
    return image
