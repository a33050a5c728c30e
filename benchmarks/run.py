"""Measure a speed-up as a ratio within one run, the two sides taking turns, on the CPU in float32."""

import argparse
import json
import os
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

from reflect_r1.cli.running import progress_to_stderr

BENCHMARKS = ["train_pass"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=BENCHMARKS)
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--no_checkpointing", action="store_true", help="turn activation checkpointing off, for both")
    args = parser.parse_args()
    with TemporaryDirectory() as folder, progress_to_stderr():
        os.environ["REFLECT_R1_CACHE"] = str(Path(folder) / "cache")
        result = import_module(args.name).measure(Path(folder), args.repeats, not args.no_checkpointing)
    print(json.dumps(result) if args.json else "\n".join(f"{key:26} {value:.4g}" for key, value in result.items()))


if __name__ == "__main__":
    main()
