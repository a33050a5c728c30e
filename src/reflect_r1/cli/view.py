"""`reflect-r1 view`."""

from argparse import Namespace
from pathlib import Path
from typing import Any

from reflect_r1.cli.flags import SWITCH, within
from reflect_r1.files import check_outputs


def add_commands(commands: Any) -> None:
    command = commands.add_parser("view", help="write rollouts as one HTML page that needs no server")
    add = command.add_argument
    add("rollouts", type=Path, help="a file of rollouts or traces, or a run's folder")
    add("--output", type=Path, required=True, help="the HTML file to write")
    add("--limit", type=within(int, 1), default=2000, help="show the last so many; figures and curves cover all")
    add("--step", type=int, nargs="+", help="show only these training steps")
    add("--frames", **SWITCH, default=True, help="false opens no video")
    add("--video_root", help="where the videos are now, if they have moved")
    add("--overwrite", action="store_true", help="replace the output if it exists")
    command.set_defaults(run=_view)


def _view(args: Namespace) -> None:
    from reflect_r1.viewer.page import view_run

    check_outputs([args.output], [args.rollouts], args.overwrite)
    shown = view_run(args.rollouts, args.output, args.limit, args.step, args.frames, args.video_root)
    print(f"Wrote {shown} rollout(s) to {args.output}")
