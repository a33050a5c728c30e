"""`reflect-r1 demo`."""

from argparse import Namespace
from pathlib import Path
from typing import Any

from reflect_r1.cli.running import progress_to_stderr
from reflect_r1.files import check_outputs


def add_commands(commands: Any) -> None:
    command = commands.add_parser("demo", help="train and evaluate a small model in a generated world")
    command.add_argument("--output_dir", type=Path, default=Path("runs/demo"))
    command.add_argument("--overwrite", action="store_true", help="replace the results that are there")
    command.add_argument("--short", action="store_true", help="a few steps of each part, too few to learn from")
    command.add_argument("--seed", type=int, default=0, help="for the videos, the weights and the training")
    command.set_defaults(run=_demo)


def _demo(args: Namespace) -> None:
    results = ("metrics.json", "sft", "warmup", "full_chain", "data")
    check_outputs([args.output_dir / name for name in results], [], args.overwrite)
    from reflect_r1.demo.pipeline import run_demo

    with progress_to_stderr():
        table = run_demo(args.output_dir, args.short, args.seed)
    print(table)
