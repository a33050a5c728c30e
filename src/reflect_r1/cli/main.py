"""The `reflect-r1` command. Each subcommand imports what it needs only when it runs."""

import argparse
from collections.abc import Sequence

from reflect_r1.cli import data_flags, demo, merge, tables, video
from reflect_r1.cli.running import reporting_mistakes


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        "reflect-r1", description="Search videos, prepare data, make tables, merge adapters."
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    video.add_commands(commands)
    data_flags.add_commands(commands)
    tables.add_commands(commands)
    merge.add_commands(commands)
    demo.add_commands(commands)
    args = parser.parse_args(argv)
    with reporting_mistakes():
        args.run(args)
