"""A reader that follows docs/reference/format.md and shares no code with FlexCrypt, to test that page.

It writes the plain image of a volume or a backup. Then it prints, as JSON, how many commits it
replayed and which flakes it left as zeros: the lost ones, and authentic ones whose cipher it lacks.
"""

import argparse
import json
import sys
from pathlib import Path

from backup import read_backup
from counter import CounterFile
from repository import Version
from volume import Volume
from wire import Refused


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="a store, or a backup folder")
    parser.add_argument("image", type=Path, help="the file to write")
    parser.add_argument("--passphrase-file", type=Path, help="one line, in NFC")
    parser.add_argument("--key-file", type=Path)
    parser.add_argument("--counter", type=Path, help="a counter file to check the volume against")
    parser.add_argument("--region", type=int, choices=(0, 1), help="instead of the primary")
    parser.add_argument("--snapshot", help="instead of the present data")
    parser.add_argument("--root", help="the version to read, in a folder with a history")
    args = parser.parse_args()

    if args.key_file:
        secret = args.key_file.read_bytes()
    elif args.passphrase_file:
        secret = args.passphrase_file.read_bytes().removesuffix(b"\n")
    else:
        parser.error("give --passphrase-file or --key-file")
    if args.root:
        image = Version(args.source, args.root, secret).image()
    elif args.source.is_dir():
        image = read_backup(args.source, secret)
    else:
        counter = args.counter and CounterFile(args.counter)
        image = Volume(args.source, secret, args.region).image(counter, args.snapshot)
    image.save(args.image)
    print(json.dumps({key: getattr(image, key) for key in ("commits", "lost", "undecrypted")}))


try:
    main()
except (Refused, OSError) as error:
    sys.exit(f"reader: {error}")
