"""The root: the settings, and each region's keys and top page."""

from header import Header
from primitives import VolumeKey
from wire import Fields, require

COMPLETE = 0


class Region:
    def __init__(self, fields: Fields) -> None:
        self.store = int(fields.flag())
        self.state, self.cipher, self.generation = fields.u8(), fields.u8(), fields.u8()
        self.current_key = fields.take(32)
        self.former_key = fields.opt(lambda: fields.take(32))
        self.extents = fields.each(lambda: (fields.u64(), fields.u64()))
        self.top = fields.take(64)
        self.spare_slots = fields.each(fields.u32)
        self.flakes_by_cipher = fields.each(fields.u64)
        self.untagged, self.leaves = fields.u64(), fields.u64()
        self.area_extents: list[tuple[int, int]] = []

    def key(self, generation: int) -> bytes:
        if generation == self.generation:
            return self.current_key
        require((generation + 1) % 256 == self.generation, "a key generation is too old")
        require(self.former_key is not None, "the key of a generation is gone")
        return self.former_key or b""


class Settings:
    """The last fields of a root."""

    def __init__(self, fields: Fields) -> None:
        self.pins = fields.each(lambda: (fields.u64(), fields.u64(), fields.u8()))
        self.on_read, self.ahead = fields.u8(), fields.u32()
        self.sweep = fields.opt(
            lambda: (fields.u64(), fields.u32(), fields.u32(), fields.u32(), fields.flag())
        )


def counter_link(fields: Fields) -> tuple[str, list[int], int]:
    return fields.text(), fields.each(fields.u8), fields.u32()


class Root:
    def __init__(self, plain: bytes, key: VolumeKey) -> None:
        self.key = key
        fields = Fields(plain)
        self.own = fields.stamp()
        self.marks = [fields.take(32) for _ in range(3)]
        self.header, self.generation, self.head = fields.stamp(), fields.u64(), fields.stamp()
        self.size, self.span, self.rekeyed_at = fields.u64(), fields.u64(), fields.u64()
        self.ciphers = fields.each(fields.text)
        self.primary = fields.u8()
        self.regions = [fields.opt(lambda: Region(fields)) for _ in range(2)]
        self.counter = fields.opt(lambda: counter_link(fields))
        self.counted = fields.each(fields.stamp)
        self.addresses = [fields.text(), fields.text()]
        self.settings = Settings(fields)
        self.pairing = fields.take(16)
        # The replaced top pages, the version at a close, and the flag for preallocation.
        fields.take(min(2 * 12 + 8 + 1, fields.left()))
        has_history = fields.left() >= 2
        self.history = fields.each(lambda: (fields.u64(), fields.take(8))) if has_history else []
        self.has_area = fields.left() >= 4 and fields.u32() > 0
        self.reverting = fields.u32() if self.has_area else 0
        for region in filter(None, self.regions if self.has_area else []):
            region.area_extents = fields.each(lambda: (fields.u64(), fields.u64()))
            fields.each(fields.u64), fields.take(16)
        self.identities = fields.each(lambda: fields.take(32)) if fields.left() >= 2 else []
        has_missed = fields.left() >= 1 and fields.flag()
        self.missed = fields.each(lambda: range(fields.u32(), fields.u32())) if has_missed else None
        fields.zeros(fields.left())


def choose_root(copies: list[bytes], header: Header, keys: list[VolumeKey]) -> Root:
    opened = [(key.open_envelope("root", copy), key) for copy in copies for key in keys]
    roots = [Root(envelope[0], key) for envelope, key in opened if envelope]
    require(bool(roots), "no copy of the root opens")
    root = max(roots, key=lambda root: root.own.version)
    require(root.header in (header.own, header.based_on), "the root names another header")
    return root
