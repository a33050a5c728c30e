"""`reflect-r1 data`."""

import json
from argparse import Namespace
from pathlib import Path
from typing import Any

from reflect_r1.files import refuse_overwrite


def add_commands(commands: Any) -> None:
    data = commands.add_parser("data", help="prepare training data").add_subparsers(required=True, metavar="COMMAND")
    command = data.add_parser("synthesize", help="write SFT traces by running a teacher through the rollout loop")
    command.add_argument("questions", help="a question file")
    command.add_argument("--output", type=Path, required=True, help="the JSON Lines file to write")
    command.add_argument("--protocol", default="paper", help="a name or a file")
    command.add_argument("--video_root", help="where relative video paths start")
    command.add_argument("--teacher", default="reflect_r1.synthesis.teacher:LabelTeacher", help="an import path")
    command.add_argument("--keep_wrong", action="store_true", help="imitate the teacher's wrong answers too")
    command.add_argument("--seed", type=int, default=0)
    command.add_argument("--overwrite", action="store_true", help="replace the output if it exists")
    command.set_defaults(run=_synthesize)


def _synthesize(args: Namespace) -> None:
    from reflect_r1.protocol.imports import import_named
    from reflect_r1.protocol.loading import load_protocol
    from reflect_r1.readers.questions import read_questions
    from reflect_r1.synthesis.synthesize import synthesize

    if not args.overwrite:
        refuse_overwrite(args.output, "--overwrite")
    protocol = load_protocol(args.protocol)
    questions = read_questions(args.questions, args.video_root)
    teacher = import_named(args.teacher)(protocol, args.seed)
    print(json.dumps(synthesize(questions, protocol, teacher, args.output, args.keep_wrong)))
