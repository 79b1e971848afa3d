"""The header, and the way from a secret to the volume key."""

from argon2.low_level import Type, hash_secret_raw

from primitives import ZERO_NONCE, VolumeKey, derive, hash256, unseal
from wire import Fields, Refused, require

MAGIC = b"FlexCrypt\r\n\x1a"
# Snapshots, token slots, and the heartbeat, which binds only writers.
KNOWN_FLAGS = 1 << 8 | 1 << 9 | 1 << 10
TOKEN_KINDS = (4, 5)


class Slot:
    def __init__(self, fields: Fields) -> None:
        self.kind = fields.u8()
        self.memory_kib, self.passes, self.lanes = fields.u32(), fields.u32(), fields.u32()
        self.salt = fields.take(32)
        self.wrapped = fields.take(80)
        self.token = fields.take(fields.u16()) if self.kind in TOKEN_KINDS else None

    def key(self, secret: bytes) -> bytes:
        cost = (self.passes, self.memory_kib, self.lanes)
        return bytes(hash_secret_raw(secret, self.salt, *cost, 32, Type.ID, 0x13))


class Header:
    def __init__(self, block: bytes) -> None:
        self.block = block
        fields = Fields(block[:4032])
        fields.take(len(MAGIC))
        version, features = fields.u32(), fields.u64()
        require(version == 1, f"the header is of version {version}")
        require(features & ~KNOWN_FLAGS == 0, f"the header has the feature flags {features:#x}")
        self.store = int(fields.flag())
        self.own, self.based_on = fields.stamp(), fields.stamp()
        self.volume_id, self.size = fields.take(16), fields.u64()
        self.nugget_bytes, self.extra_room = fields.u32(), fields.u32()
        self.data_blocks, self.log_blocks = fields.u32(), fields.u32()
        self.spare_slots = fields.u32()
        self.scheme, self.cipher = fields.u8(), fields.text()
        self.slots = [fields.opt(lambda: Slot(fields)) for _ in range(16)]
        self.former = fields.opt(lambda: fields.take(80))
        fields.zeros(fields.left())

    def unwrap(self, slot_key: bytes, wrapped: bytes) -> bytes | None:
        key = derive(slot_key, "wrap", wrapped[:32])
        return unseal(self.cipher, key, ZERO_NONCE, wrapped[32:64], wrapped[64:])

    def keys(self, secret: bytes) -> list[VolumeKey]:
        """The volume key and then any former one; none unless `secret` proves this copy."""
        for slot in self.slots:
            if slot is None:
                continue
            key = self.unwrap(slot.key(secret), slot.wrapped)
            if key is None or derive(key, "header", self.block[:4032]) != self.block[4032:4064]:
                continue
            former = self.former and self.unwrap(derive(key, "former", b""), self.former)
            return [VolumeKey(each, self.cipher) for each in (key, former) if each]
        return []


def unlock(copies: list[bytes], secret: bytes) -> tuple[Header, list[VolumeKey]]:
    """The copy of the header that counts, and its keys."""
    whole = [c for c in copies if c.startswith(MAGIC) and hash256(c[:4064]) == c[4064:]]
    for header in sorted(map(Header, whole), key=lambda h: h.own.version, reverse=True):
        if keys := header.keys(secret):
            return header, keys
    raise Refused("the secret opens no copy of the header")
