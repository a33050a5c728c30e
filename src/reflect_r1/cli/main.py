"""The `reflect-r1` command. Each subcommand imports what it needs only when it runs."""

import argparse
import os
import sys
from collections.abc import Sequence
from pkgutil import resolve_name

from reflect_r1.cli import ask, data_flags, demo, merge, tables, video, view
from reflect_r1.cli.running import loading_libraries, reporting_mistakes

# The scripts of the repository, for where only the package is installed. They read their own flags.
_SCRIPTS = {"train_sft": "train:sft", "train_sdgrpo": "train:sdgrpo", "evaluate": "evaluate:main"}


def main(argv: Sequence[str] | None = None) -> None:
    argv = sys.argv[1:] if argv is None else argv
    sys.path.append(os.getcwd())  # users' tools, rewards and teachers are found as the scripts find them
    if argv and argv[0] in _SCRIPTS:
        with loading_libraries():
            script = resolve_name(f"reflect_r1.cli.{_SCRIPTS[argv[0]]}")
        script(argv[1:])
        return
    parser = argparse.ArgumentParser(
        "reflect-r1", description="Ask, train and study video models that correct themselves."
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in (ask, view, video, data_flags, tables, merge, demo):
        module.add_commands(commands)
    for name in _SCRIPTS:
        commands.add_parser(name, help=f"the same as {name}.py")
    args = parser.parse_args(argv)
    with reporting_mistakes():
        args.run(args)
