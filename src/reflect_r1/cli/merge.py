"""`reflect-r1 merge`."""

from argparse import Namespace
from pathlib import Path
from typing import Any

from reflect_r1.cli.running import progress_to_stderr


def add_commands(commands: Any) -> None:
    command = commands.add_parser("merge", help="fold a LoRA or QLoRA adapter into its base model")
    command.add_argument("adapter", help="a checkpoint folder or Hub id")
    command.add_argument("--output_dir", type=Path, required=True, help="a new or empty folder")
    command.add_argument(
        "--dtype",
        choices=["float32", "bfloat16", "float16"],
        default="float32",
        help="half precision halves the files, and rounds away the smallest of the adapter's changes",
    )
    command.set_defaults(run=_merge)


def _merge(args: Namespace) -> None:
    from reflect_r1.backbones.merging import merge_adapter

    with progress_to_stderr():
        merge_adapter(args.adapter, args.output_dir, args.dtype)
    print(f"Saved the merged model to {args.output_dir}")
