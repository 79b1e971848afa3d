"""Lists what a release's programs offered and today's lack, for scripts/test-release.

usage: compare.py help OLD_PROGRAM NEW_PROGRAM
       compare.py json OLD_OUTPUT NEW_OUTPUT
"""

import json
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

OPTION = re.compile(r"^ {2,6}(?:(-\w), )?(--[\w-]+)(?: (\[?<))?(.*(?:\n {7,}.*|\n$)*)", re.M)


def read_help(command: list[str]) -> str:
    return subprocess.run([*command, "--help"], capture_output=True, text=True).stdout


def offers(text: str) -> Iterator[str]:
    """Yields each option, with whether it takes a value, and each value that it lists."""
    for short, name, value, description in OPTION.findall(text):
        yield name + {"": "", "<": " VALUE", "[<": " [VALUE]"}[value]
        if short:
            yield short
        for values in re.findall(r"\[possible\s+values:([^]]*)]", description):
            yield from (f"{name} {value.strip()}" for value in values.split(","))


def compare_help(old: list[str], new: list[str]) -> Iterator[str]:
    before, after = read_help(old), read_help(new)
    if "--help" not in offers(before) or not after:
        yield f"{' '.join(new)} has no help to compare"
        return
    for offer in sorted({*offers(before)} - {*offers(after)}):
        yield f"{' '.join(new)} lacks {offer}"
    commands = before.partition("\nCommands:\n")[2].partition("\n\n")[0]
    for name in re.findall(r"^  (\S+)", commands, re.M):
        if name != "help":
            yield from compare_help([*old, name], [*new, name])


def compare_json(old: object, new: object, path: str = "") -> Iterator[str]:
    if type(old) is not type(new):
        yield f"{path} was {old!r}, and is {new!r}"
    elif isinstance(old, dict) and isinstance(new, dict):
        for name, value in old.items():
            if name in new:
                yield from compare_json(value, new[name], f"{path}.{name}")
            else:
                yield f"{path}.{name} is gone"
    elif isinstance(old, list) and isinstance(new, list):
        if len(new) < len(old):
            yield f"{path} had {len(old)} items, and has {len(new)}"
        for index, (before, after) in enumerate(zip(old, new)):
            yield from compare_json(before, after, f"{path}[{index}]")


def main() -> None:
    match sys.argv[1:]:
        case ["help", old, new]:
            faults = compare_help([old], [new])
        case ["json", old, new]:
            faults = compare_json(json.loads(Path(old).read_text()), json.loads(Path(new).read_text()))
        case _:
            sys.exit(__doc__)
    sys.exit("\n".join(faults) or None)


if __name__ == "__main__":
    main()
