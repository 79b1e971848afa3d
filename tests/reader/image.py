"""The plain image that a volume or a backup holds."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Callable

from ciphers import Unsupported
from wire import BLOCK


@dataclass
class Image:
    size: int
    commits: int = 0
    flakes: dict[int, bytes] = field(default_factory=dict)
    lost: list[int] = field(default_factory=list)
    undecrypted: list[int] = field(default_factory=list)

    def add(self, flake: int, opener: Callable[[], bytes | None]) -> None:
        try:
            plain = opener()
        except Unsupported:
            self.undecrypted.append(flake)
            return
        if plain is None:
            self.lost.append(flake)
        else:
            self.flakes[flake] = plain

    def save(self, path: Path) -> None:
        with path.open("wb") as file:
            file.truncate(self.size)
            for flake, plain in self.flakes.items():
                file.seek(flake * BLOCK)
                file.write(plain)
