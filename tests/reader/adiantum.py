"""Adiantum's decryption, with XChaCha12 and AES-256, of messages in whole 16-byte units."""

import struct

from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.poly1305 import Poly1305

from chacha import MASK, extended_keystream, xor
from wire import little


def stream(key: bytes, nonce: bytes, length: int) -> bytes:
    return extended_keystream(12, key, (nonce + b"\1").ljust(24, b"\0"), length)


def polynomial(key: bytes, data: bytes) -> int:
    return int.from_bytes(Poly1305.generate_tag(key + bytes(16), data), "little")


def nh(key: bytes, data: bytes) -> bytes:
    """Of at most 1024 bytes."""
    words, keys = struct.unpack(f"<{len(data) // 4}I", data), struct.unpack("<268I", key)
    digest = b""
    for shift in range(0, 16, 4):
        sums = [(word + key) & MASK for word, key in zip(words, keys[shift:])]
        total = sum(sums[i] * sums[i + 2] for i in range(len(sums)) if i % 4 < 2)
        digest += little(total % 2**64, 8)
    return digest


def decrypt(key: bytes, tweak: bytes, sealed: bytes) -> bytes:
    keys = stream(key, b"", 1136)
    block_key, tweak_key, message_key, nh_key = keys[:32], keys[32:48], keys[48:64], keys[64:]

    def digest(left: bytes) -> int:
        parts = b"".join(nh(nh_key, left[at : at + 1024]) for at in range(0, len(left), 1024))
        preface = little(8 * len(left), 16) + tweak
        return polynomial(tweak_key, preface) + polynomial(message_key, parts)

    middle = little((int.from_bytes(sealed[-16:], "little") + digest(sealed[:-16])) % 2**128, 16)
    left = xor(sealed[:-16], stream(key, middle, len(sealed) - 16))
    middle = Cipher(algorithms.AES(block_key), modes.ECB()).decryptor().update(middle)
    return left + little((int.from_bytes(middle, "little") - digest(left)) % 2**128, 16)
