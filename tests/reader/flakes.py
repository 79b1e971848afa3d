"""Opening one flake, in each of its three forms."""

from collections import Counter
from dataclasses import dataclass

import lz4.block

import adiantum
from ciphers import open_message
from primitives import derive
from record import NO_TAG, Record
from wire import BLOCK, Fields, little

TAGGED, ENTROPY, COMPRESSED = 0, 1, 2
ENTROPY_THRESHOLD = 1_114_007_143


def log2(count: int) -> int:
    result = count.bit_length() - 1
    mantissa = count << (31 - result)
    for _ in range(16):
        mantissa = mantissa * mantissa >> 31
        carry = mantissa >> 32
        result, mantissa = 2 * result + carry, mantissa >> carry
    return result


def has_low_entropy(plain: bytes) -> bool:
    return sum(count * log2(count) for count in Counter(plain).values()) >= ENTROPY_THRESHOLD


@dataclass
class Opener:
    """What the flakes of a volume or of a chunk have in common."""

    scheme: int
    ciphers: list[str]

    def open(self, region_key: bytes, nugget: int, record: Record, block: bytes) -> bytes | None:
        name = self.ciphers[record.cipher]
        form = self.scheme if record.flags & NO_TAG else TAGGED
        key = derive(region_key, "nugget", little(nugget, 4) + bytes([form]) + name.encode())
        if form == TAGGED:
            return open_message(name, key, record.keycount, block, record.tag, record.extra)
        if form == ENTROPY:
            plain = adiantum.decrypt(key, record.keycount, block)
            return plain if has_low_entropy(plain) else None
        packed = open_message(name, key, record.keycount, block[:-16], block[-16:], record.extra)
        if packed is None:
            return None
        fields = Fields(packed)
        return bytes(lz4.block.decompress(fields.take(fields.u16()), uncompressed_size=BLOCK))
