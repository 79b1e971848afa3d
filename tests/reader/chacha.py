"""ChaCha with any even number of rounds, which no Debian library offers."""

import struct

MASK = 0xFFFFFFFF
COLUMNS = [(i, 4 + i, 8 + i, 12 + i) for i in range(4)]
DIAGONALS = [(i, 4 + (i + 1) % 4, 8 + (i + 2) % 4, 12 + (i + 3) % 4) for i in range(4)]


def start(key: bytes, last_row: bytes) -> list[int]:
    return list(struct.unpack("<16I", b"expand 32-byte k" + key + last_row))


def permute(state: list[int], rounds: int) -> list[int]:
    words = state.copy()
    for a, b, c, d in (COLUMNS + DIAGONALS) * (rounds // 2):
        for x, y, z, bits in ((a, b, d, 16), (c, d, b, 12), (a, b, d, 8), (c, d, b, 7)):
            words[x] = (words[x] + words[y]) & MASK
            mixed = words[z] ^ words[x]
            words[z] = (mixed << bits | mixed >> (32 - bits)) & MASK
    return words


def keystream(rounds: int, key: bytes, nonce: bytes, length: int) -> bytes:
    """From block 0, with the 12-byte nonce of RFC 8439."""
    stream = b""
    while len(stream) < length:
        state = start(key, struct.pack("<I", len(stream) // 64) + nonce)
        sums = [(x + y) & MASK for x, y in zip(state, permute(state, rounds))]
        stream += struct.pack("<16I", *sums)
    return stream[:length]


def extended_keystream(rounds: int, key: bytes, nonce: bytes, length: int) -> bytes:
    """XChaCha, whose nonce has 24 bytes."""
    words = permute(start(key, nonce[:16]), rounds)
    subkey = struct.pack("<8I", *words[:4], *words[12:])
    return keystream(rounds, subkey, bytes(4) + nonce[16:], length)


def xor(data: bytes, stream: bytes) -> bytes:
    return bytes(x ^ y for x, y in zip(data, stream, strict=True))
