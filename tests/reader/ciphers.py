"""Opening one message under a cipher's name. Every tag is verified, even with no decryption."""

from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.poly1305 import Poly1305

import adiantum
import aegis
from chacha import keystream, xor
from primitives import AEADS, derive, unseal
from wire import little

CHACHA_ROUNDS = {"chacha8": 8, "chacha12": 12}
AES_KEY_BYTES = {"aes128-ctr": 16, "aes256-ctr": 32, "aes256-xts": 64}


class Unsupported(Exception):
    """The message is authentic, and this reader lacks its cipher."""


def extra_bytes(name: str) -> int:
    return 71 if name == "freestyle-min" else 92 if name.startswith("freestyle-") else 0


def tag_of(key: bytes, extra: bytes, sealed: bytes) -> bytes:
    padded = b"".join(part + bytes(-len(part) % 16) for part in (extra, sealed))
    return Poly1305.generate_tag(key, padded + little(len(extra), 8) + little(len(sealed), 8))


def open_message(
    name: str, key: bytes, nonce: bytes, sealed: bytes, tag: bytes, extra: bytes
) -> bytes | None:
    if name in AEADS:
        return unseal(name, key, nonce, sealed, tag)
    if name == "aegis256x4":
        plain, expected = aegis.decrypt(key, nonce + bytes(20), sealed)
        return plain if expected == tag else None
    if name in CHACHA_ROUNDS:
        stream = keystream(CHACHA_ROUNDS[name], key, nonce, 64 + len(sealed))
        return xor(sealed, stream[64:]) if tag_of(stream[:32], b"", sealed) == tag else None

    def subkey(label: str, data: bytes, size: int) -> bytes:
        return derive(key, label, data + name.encode(), 64)[:size]

    if tag_of(subkey("tag", nonce, 32), extra[: extra_bytes(name)], sealed) != tag:
        return None
    if name == "adiantum":
        return adiantum.decrypt(subkey("tweak", b"", 32), nonce, sealed)
    if name not in AES_KEY_BYTES:
        raise Unsupported(name)
    aes, iv = algorithms.AES(subkey("flake", nonce, AES_KEY_BYTES[name])), nonce + bytes(4)
    if name == "aes256-xts":
        return Cipher(aes, modes.XTS(iv)).decryptor().update(sealed)
    return Cipher(aes, modes.CTR(iv)).decryptor().update(sealed)
