"""`hash`, `derive` and `open`, and the envelopes that are made of them."""

import hashlib
from dataclasses import dataclass

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM, ChaCha20Poly1305

from wire import BLOCK

AEADS: dict[str, type[AESGCM | ChaCha20Poly1305]] = {
    "aes256-gcm": AESGCM,
    "chacha20": ChaCha20Poly1305,
}
ZERO_NONCE = bytes(12)


def hash256(data: bytes) -> bytes:
    return hashlib.blake2b(data, digest_size=32).digest()


def derive(key: bytes, label: str, data: bytes, size: int = 32) -> bytes:
    person = f"flexcrypt {label}".ljust(16).encode()
    return hashlib.blake2b(data, digest_size=size, key=key, person=person).digest()


def unseal(cipher: str, key: bytes, nonce: bytes, sealed: bytes, tag: bytes) -> bytes | None:
    try:
        return AEADS[cipher](key).decrypt(nonce, sealed + tag, None)
    except InvalidTag:
        return None


@dataclass(frozen=True)
class VolumeKey:
    """A volume key, with the metadata cipher that it is used with."""

    key: bytes
    cipher: str

    def open_envelope(self, label: str, data: bytes) -> tuple[bytes, bytes] | None:
        """The plaintext and the whole of the envelope that starts `data`, if it is authentic."""
        blocks = int.from_bytes(data[32:36], "little")
        if not 0 < blocks * BLOCK <= len(data):
            return None
        whole = data[: blocks * BLOCK]
        key = derive(self.key, label, whole[:48])
        plain = unseal(self.cipher, key, ZERO_NONCE, whole[64:], whole[48:64])
        return None if plain is None else (plain, whole)
