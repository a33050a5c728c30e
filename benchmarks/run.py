"""Measure a speed-up as a ratio within one run, the two sides taking turns, on the CPU in float32. It needs Linux."""

import argparse
import json
import os
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import answering
import ingest
import sft
import step
import stock_grpo
import train_pass
from rounds import Settings, compare

from reflect_r1.backbones import attention
from reflect_r1.cli.running import progress_to_stderr

BENCHMARKS = {
    "step": step.scripted,
    "step_overlap": partial(step.scripted, distinct_results=3),
    "step_short": partial(step.scripted, video_frames=30, overview_frames=30),
    "step_released": partial(step.scripted, layout="released"),
    "step_smolvlm": step.sampled,
    "train_pass": train_pass.rounds,
    "trl": stock_grpo.rounds,
    "sft": sft.rounds,
    "evaluate": answering.rounds,
    "ingest": ingest.rounds,
    "ingest_no_b_frames": partial(ingest.rounds, b_frames=0),
}


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=BENCHMARKS)
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--repeats", type=int, help="the default is 3, or 1 for step_smolvlm")
    parser.add_argument("--no_checkpointing", action="store_true", help="turn activation checkpointing off, for both")
    parser.add_argument("--shape", choices=("eighth", "tiny"), default="eighth", help="tiny only tries the script")
    parser.add_argument("--video", type=Path, help="your own, for ingest and step_smolvlm")
    parser.add_argument("--whole_last_layer", action="store_true", help="forgo a saving that shrinks with depth")
    args = parser.parse_args(argv)
    if args.whole_last_layer:
        attention.keep_rows = lambda layer: None
    repeats = args.repeats or (1 if args.name == "step_smolvlm" else 3)
    with TemporaryDirectory() as folder, progress_to_stderr():
        os.environ["REFLECT_R1_CACHE"] = str(Path(folder) / "cache")
        settings = Settings(Path(folder), repeats, not args.no_checkpointing, args.shape, args.video)
        result = compare(BENCHMARKS[args.name](settings))
    print(json.dumps(result) if args.json else "\n".join(f"{key:26} {value:.4g}" for key, value in result.items()))


if __name__ == "__main__":
    main()
