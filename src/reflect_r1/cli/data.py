"""The commands of `reflect-r1 data` that ask no model."""

import json
import sys
from argparse import Namespace
from collections import Counter
from dataclasses import fields
from typing import Any

from reflect_r1.curation import convert as converting
from reflect_r1.errors import UserError
from reflect_r1.files import check_outputs, write_figure
from reflect_r1.readers.format import format_named
from reflect_r1.readers.questions import require_json_lines, write_questions
from reflect_r1.readers.sources import open_source, read_source


def convert(args: Namespace) -> None:
    check_outputs([args.output], [args.data], args.overwrite)
    report = converting.convert(open_source(format_named(args.format), args.data, args.video_root), args.output)
    if not report["written"]:
        print(
            f"{args.data} has only captions. `reflect-r1 data questions` writes questions from them.", file=sys.stderr
        )
    print(json.dumps(report))


def split(args: Namespace) -> None:
    from reflect_r1.curation.split import split_by_video

    shares = {name: share for name in ("test", "validation") if (share := getattr(args, name))}
    if not 0 < sum(shares.values()) < 1:
        raise UserError("--test and --validation must add up to more than 0 and less than 1.")
    files = {name: args.output_dir / f"{name}.jsonl" for name in ("train", "test", "validation")}
    check_outputs(files.values(), [args.data], args.overwrite)
    questions = read_source(format_named(args.format), args.data, args.video_root, scored=False).questions
    parts = split_by_video(questions, shares, args.seed)
    for file in files.values():
        file.unlink(missing_ok=True)  # a part of an earlier split would share videos with the new ones
    print(json.dumps({name: write_questions(part, files[name]) for name, part in parts.items()}))


def splice(args: Namespace) -> None:
    from reflect_r1.curation.splice import Splicer, Splicing
    from reflect_r1.video.files import videos_in

    output, folder = args.output_dir / "questions.jsonl", args.output_dir / "videos"
    questions = read_source(format_named(args.format), args.data, args.video_root, needs_videos=True).questions
    filler = [str(it) for it in videos_in(args.filler)] if args.filler else []
    earlier = sorted(folder.glob("spliced-*.mp4"))
    check_outputs([output, *earlier], [args.data, *{it.video for it in questions}, *filler], args.overwrite)
    try:
        splicer = Splicer(questions, Splicing(**{it.name: getattr(args, it.name) for it in fields(Splicing)}), filler)
    except UserError as error:
        raise UserError(f"{args.data}: {error}") from error
    for file in (output, *earlier):
        file.unlink(missing_ok=True)  # old questions would not fit the new videos
    print(json.dumps({"written": write_questions(splicer.write(folder), output)}))


def mix(args: Namespace) -> None:
    from reflect_r1.curation import mix as mixing

    recipe = mixing.read_recipe(args.recipe, size=args.size)
    check_outputs([args.output], [recipe.pool, *(it.data for it in recipe.sources.values())], args.overwrite)
    questions, report = mixing.mix(recipe)
    print(json.dumps({"written": write_questions(questions, args.output), **report}))


def check(args: Namespace) -> None:
    """Exits with status 2 if there are faults, unless `--output` has left them behind."""
    from reflect_r1.curation.check import check_questions, duration_summary, letter_skew
    from reflect_r1.curation.inventory import take_inventory

    check_outputs([args.output, args.plot], args.data, args.overwrite)
    if args.plot and args.plot.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise UserError(f"{args.plot}: the name must end in .png, .svg or .pdf.")
    held = take_inventory(args.data, args.format, args.video_root)
    if args.output:
        require_json_lines(args.output)
        held.check_writable(args.output)
    found = check_questions(held.questions, held.traces, args.against, args.num_proc)
    faults = [*held.faults, *found.faults]
    report: dict[str, Any] = {
        "traces" if held.traces else "questions": len(held.questions) + len(held.traces),
        "videos": len({it.video for it in (*held.questions, *held.traces)}),
        "faults": dict(Counter(it.reason for it in faults).most_common()),
        "left_out": dict(held.left_out),
        "letters": letter_skew(held.questions),
        "seconds": duration_summary(found.seconds),
        "sources": dict(held.sources.most_common()),
    }
    for fault in faults:
        print(f"{fault.reason}: {fault}", file=sys.stderr)
    if report["letters"] and report["letters"]["skewed"]:
        print("warning: some letters are the answer more often than others, which a model can learn.", file=sys.stderr)
    if args.plot:
        from reflect_r1.curation.plots import sources_and_durations

        write_figure(sources_and_durations(report["sources"], found.seconds), args.plot)
    if args.output and found.sound:
        report["written"] = held.write(found.sound, args.output)
    print(json.dumps(report))
    if faults and "written" not in report:
        raise UserError(f"{len(faults)} fault(s), listed above.")
