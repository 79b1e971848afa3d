"""AEGIS-256X4 without associated data, as its specification defines it: four lanes side by side."""

from functools import reduce
from operator import xor

from wire import little

LANES = 4
FIBONACCI = bytes.fromhex("000101020305080d1522375990e97962db3d18556dc22ff12011314273b528dd")


def doubled(byte: int) -> int:
    return byte << 1 ^ (0x11B if byte & 0x80 else 0)


def round_tables() -> list[list[int]]:
    """For each byte of a block and each of its values: what it adds to one round of AES."""
    powers = [1]
    for _ in range(254):
        powers.append(powers[-1] ^ doubled(powers[-1]))
    inverses = {0: 0} | {power: powers[-at] for at, power in enumerate(powers)}
    spread = [reduce(xor, (inverses[byte] << shift for shift in range(5))) for byte in range(256)]
    box = [wide & 0xFF ^ wide >> 8 ^ 0x63 for wide in spread]

    def share(at: int, byte: int) -> int:
        row, mixed = at % 4, [doubled(byte), byte, byte, doubled(byte) ^ byte]
        column = (at // 4 - row) % 4
        return sum(value << 8 * (4 * column + (row + n) % 4) for n, value in enumerate(mixed))

    return [[share(at, byte) for byte in box] for at in range(16)]


TABLES = round_tables()


def number(block: bytes) -> int:
    return int.from_bytes(block, "little")


def update(state: list[int], message: int) -> None:
    rounds = [reduce(xor, map(list.__getitem__, TABLES, little(word, 16))) for word in state]
    state[:] = [rounds[at - 1] ^ word for at, word in enumerate(state)]
    state[0] ^= message


def decrypt(key: bytes, nonce: bytes, sealed: bytes) -> tuple[bytes, bytes]:
    """The plaintext, and the tag that the message must have."""
    k0, k1, n0, n1, c0, c1 = (number(it[at:][:16]) for it in (key, nonce, FIBONACCI) for at in (0, 16))
    plain, tag = bytearray(sealed), 0
    for lane in range(LANES):
        state = [k0 ^ n0, k1 ^ n1, c1, c0, k0 ^ c0, k1 ^ c1]
        for message in [k0, k1, k0 ^ n0, k1 ^ n1] * 4:
            state[3] ^= lane | (LANES - 1) << 8
            state[5] ^= lane | (LANES - 1) << 8
            update(state, message)
        for row in range(0, len(sealed), 16 * LANES):
            at = row + 16 * lane
            block = sealed[at : at + 16]
            stream = state[1] ^ state[4] ^ state[5] ^ state[2] & state[3]
            plain[at : at + 16] = little(number(block) ^ stream, 16)[: len(block)]
            update(state, number(plain[at : at + 16]))
        lengths = state[3] ^ 8 * len(sealed) << 64
        for _ in range(7):
            update(state, lengths)
        tag ^= reduce(xor, state)
    return bytes(plain), little(tag, 16)
