"""`reflect-r1 data`."""

import json
from argparse import Namespace
from pathlib import Path
from typing import Any

from reflect_r1.files import refuse_overwrite
from reflect_r1.readers.format import FORMAT_NAMES, format_named
from reflect_r1.readers.questions import read_questions, write_questions
from reflect_r1.readers.sources import read_source


def add_commands(commands: Any) -> None:
    data = commands.add_parser("data", help="prepare training data").add_subparsers(required=True, metavar="COMMAND")
    command = data.add_parser("convert", help="write a published data set as a question file; needs no videos")
    command.add_argument("path", help="a file, a folder or a Hub id")
    command.add_argument("--format", required=True, help=f"{', '.join(FORMAT_NAMES)}, or an import path")
    command.add_argument("--output", type=Path, required=True, help="the JSON Lines file to write")
    command.add_argument("--video_root", help="where the videos are; the default is the published layout")
    command.add_argument("--overwrite", action="store_true", help="replace the output if it exists")
    command.set_defaults(run=_convert)

    command = data.add_parser("synthesize", help="write SFT traces by running a teacher through the rollout loop")
    command.add_argument("questions", nargs="+", help="question files")
    command.add_argument("--output", type=Path, required=True, help="the JSON Lines file to write")
    command.add_argument("--protocol", default="paper", help="a name or a file")
    command.add_argument("--video_root", help="where relative video paths start")
    command.add_argument("--teacher", default="reflect_r1.synthesis.teacher:LabelTeacher", help="an import path")
    command.add_argument("--keep_wrong", action="store_true", help="imitate the teacher's wrong answers too")
    command.add_argument("--seed", type=int, default=0)
    command.add_argument("--overwrite", action="store_true", help="replace the output if it exists")
    command.set_defaults(run=_synthesize)


def _convert(args: Namespace) -> None:
    if not args.overwrite:
        refuse_overwrite(args.output, "--overwrite")
    questions = read_source(format_named(args.format), args.path, args.video_root).questions
    faults = {it.id: "no_answer" for it in questions if it.answer is None}
    faults |= {it.id: "empty_text" for it in questions if not all((it.question, *it.options))}
    write_questions((it for it in questions if it.id not in faults), args.output)
    print(json.dumps({"written": len(questions) - len(faults), "left_out": faults}))


def _synthesize(args: Namespace) -> None:
    from reflect_r1.protocol.imports import import_named
    from reflect_r1.protocol.loading import load_protocol
    from reflect_r1.synthesis.synthesize import synthesize

    if not args.overwrite:
        refuse_overwrite(args.output, "--overwrite")
    protocol = load_protocol(args.protocol)
    questions = [question for path in args.questions for question in read_questions(path, args.video_root)]
    teacher = import_named(args.teacher)(protocol, args.seed)
    print(json.dumps(synthesize(questions, protocol, teacher, args.output, args.keep_wrong)))
