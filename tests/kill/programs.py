"""Starts programs and keeps the record, since a log is all that explains a failure of timing."""

import subprocess
import time
from collections import Counter
from collections.abc import Callable

PATIENCE = 120  # Seconds after which anything counts as hung.
counts: Counter[str] = Counter()


class Failure(Exception):
    """FlexCrypt did something that its manual rules out."""


def require(condition: bool, complaint: str) -> None:
    if not condition:
        raise Failure(complaint)


def note(text: str) -> None:
    with open("log", "a") as log:
        print(f"{time.monotonic():.3f} {text}", file=log)


def start(*words: str) -> subprocess.Popen[bytes]:
    note(" ".join(words))
    return subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE)


def finish(process: subprocess.Popen[bytes]) -> tuple[int, bytes, str]:
    try:
        output, errors = process.communicate(timeout=PATIENCE)
    finally:
        process.kill()
    if process.returncode or errors:
        note(f"exit {process.returncode}: {errors.decode().strip()}")
    return process.returncode, output, errors.decode()


def run(*words: str) -> bytes:
    code, output, errors = finish(start("flexcrypt", *words))
    require(code == 0, f"`{' '.join(words)}` exited with {code}: {errors}{output[:2000].decode(errors='replace')}")
    return output


def wait_until(condition: Callable[[], bool], what: str, interval: float = 0.005) -> None:
    end = time.monotonic() + PATIENCE
    while not condition():
        require(time.monotonic() < end, f"waited in vain until {what}")
        time.sleep(interval)
