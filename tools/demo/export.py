"""Turns training checkpoints into the five model files."""

import argparse
from pathlib import Path

import files
from train import PARTS, restore


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoints", type=Path)
    parser.add_argument("model", type=Path, help="folder to write to")
    args = parser.parse_args()
    missing = [part for part in PARTS if not (args.checkpoints / f"{part}.pt").exists()]
    if missing:
        parser.error(f"not trained yet: {', '.join(missing)}")
    files.write(restore(args.checkpoints), args.model)


if __name__ == "__main__":
    main()
