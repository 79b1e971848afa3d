"""Runs FlexCrypt's features together as real processes, kills them at random, and judges what is left.

The simulator cuts the power inside the engine. This covers what lies around it: locks, sockets, dead
mounts, repositories, and commands whose server dies. The seed fixes the choices but not the timing, so
a failure keeps its folder, with a log of every step.
"""

import argparse
import os
import shutil
import signal
import sys
import tempfile
import time
from random import Random

from audit import audit
from disk import Disk
from folder import Folder
from programs import counts, note
from rounds import play
from volume import Volume


def soak(volumes: list[Volume], seconds: float, random: Random) -> None:
    end = time.monotonic() + seconds
    for volume in volumes:
        volume.create()
    while time.monotonic() < end:
        volume = random.choices(volumes, weights=(3, 1))[0]
        counts[f"rounds on a {volume.name}"] += 1
        play(volume, random)
        audit(volume, random, thorough=random.random() < 0.15)
    for volume in volumes:
        audit(volume, random, thorough=True)
        volume.stop()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seconds", type=float)
    parser.add_argument("seed", type=int)
    args = parser.parse_args()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    work = tempfile.mkdtemp(prefix="kill.")
    os.chdir(work)
    print(f"Seed {args.seed}, in {work}", flush=True)
    volumes = [Disk(), Folder()]
    try:
        soak(volumes, args.seconds, Random(args.seed))
    except BaseException as error:
        note(f"failed: {error!r}")
        print(f"Failed with seed {args.seed}; see {work}/log", file=sys.stderr)
        for volume in volumes:
            volume.abandon()
        raise
    finally:
        for name, count in sorted(counts.items()):
            print(f"{count:12}  {name}")
    shutil.rmtree(work)
    print("All passed")


main()
