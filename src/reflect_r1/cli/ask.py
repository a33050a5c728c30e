"""`reflect-r1 ask`."""

import re
import sys
from argparse import Namespace
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from reflect_r1.cli.flags import SWITCH
from reflect_r1.cli.model_flags import MODEL_HELP, add_engine_flags, check_model, load_reflector
from reflect_r1.cli.running import loading_libraries, progress_to_stderr
from reflect_r1.errors import UserError
from reflect_r1.files import check_outputs
from reflect_r1.protocol.frames import time_label

if TYPE_CHECKING:
    from reflect_r1.protocol.records import Rollout

DEFAULT_MODEL = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct"
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")  # a reply must not drive the terminal


def add_commands(commands: Any) -> None:
    command = commands.add_parser("ask", help="ask a question about a video, and see each stage")
    add = command.add_argument
    add("video")
    add("question", nargs="?", help="without one, each line of standard input is a question")
    add("--option", action="append", default=[], metavar="TEXT", help="once for each; with none, the answer is text")
    add("--subtitles", metavar="FILE", help="a .srt or .vtt file")
    add("--early_exit", action="store_true", help="skip arbitration if verification agrees with intuition")
    add("--json", action="store_true", help="print each rollout as a line of JSON")
    add("--html", type=Path, metavar="FILE", help="write a page with the frames")
    add("--overwrite", action="store_true", help="replace that page if it exists")
    add = command.add_argument_group("model").add_argument
    add("--model_name_or_path", help=f"{MODEL_HELP}; the default is {DEFAULT_MODEL}")
    add("--protocol", nargs="+", help="the default is the checkpoint's own, or light")
    add("--constrain", **SWITCH, help="hold replies to the turn grammar; the default is true wherever it can be done")
    add_engine_flags(add, batches=False)
    command.set_defaults(run=_ask)


def _ask(args: Namespace) -> None:
    from reflect_r1.readers.questions import typed_question
    from reflect_r1.readers.validation import file_faults, probe
    from reflect_r1.viewer.page import write_page

    if args.base_url and not args.model_name_or_path:
        raise UserError("--base_url needs --model_name_or_path: the server's name for its model.")
    check_outputs([args.html], [args.video, args.subtitles], args.overwrite)
    # Before any model is downloaded.
    first = typed_question(args.video, "?" if args.question is None else args.question, args.option, args.subtitles)
    for _, fault in file_faults([first], {first.video: probe(first.video)}):
        raise UserError(fault.cause)

    with loading_libraries():
        from reflect_r1.backbones.loading import resolve_protocol
        from reflect_r1.rollout.reflector import UNTRAINED_PROTOCOL

    if not args.model_name_or_path:
        args.model_name_or_path = DEFAULT_MODEL
        print(f"Using {DEFAULT_MODEL}, which is small and not trained for reflection.", file=sys.stderr)
    with progress_to_stderr():
        check_model(args)
        protocol = resolve_protocol(args.model_name_or_path, args.protocol, UNTRAINED_PROTOCOL, not args.base_url)
        reflector = load_reflector(args, protocol)

    rollouts, show = [], partial(_show_stage, file=sys.stderr if args.json else sys.stdout)
    for question in _typed() if args.question is None else [args.question]:
        options = {name: getattr(args, name) for name in ("subtitles", "early_exit", "constrain")}
        rollouts.append(reflector.ask(args.video, question, args.option, **options, on_stage=show))
        print(rollouts[-1].to_json() if args.json else _plain(_conclusion(rollouts[-1])), flush=True)
        if args.html:
            write_page(args.html, rollouts, Path(args.video).name)


def _typed() -> Iterable[str]:
    print("Type a question a line, and end with Ctrl-D.", file=sys.stderr)
    return (line for line in sys.stdin if line.strip())


def _show_stage(rollout: Rollout, name: str, file: TextIO) -> None:
    record, lines = rollout.stages[name], [name]
    for turn in record.turns:
        parsed, search = turn.parsed, turn.search
        lines += filter(None, [parsed.thought if parsed.well_formed else turn.text])
        if search:
            times = ", ".join(time_label(frame.time) for frame in search.frames)
            lines.append(f"> {search.summary}: {search.error or times or search.text}")
    lines.append(f"= {rollout.question.spell(record.answer) or f'no answer ({record.ending})'}")
    print(_plain("\n".join(lines).replace("\n", "\n  ")), file=file, flush=True)


def _conclusion(rollout: Rollout) -> str:
    evidence = ", ".join(dict.fromkeys(time_label(frame.time) for frame in rollout.evidence(rollout.stages)))
    notes = ["early exit"] * rollout.early_exit + ["constrained" if rollout.constrained else "not constrained"]
    answer = rollout.question.spell(rollout.answer) or "none"
    return f"\nAnswer: {answer}\nEvidence: {evidence or 'none'} ({', '.join(notes)})"


def _plain(text: str) -> str:
    return _CONTROL.sub("\ufffd", text)
