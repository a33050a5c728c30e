"""The flags of `reflect-r1 data`. Its commands are imported only when one runs."""

from argparse import ArgumentParser, Namespace
from importlib import import_module
from pathlib import Path
from typing import Any

from reflect_r1.cli.flags import SWITCH, within
from reflect_r1.cli.model_flags import MODEL_HELP, add_engine_flags
from reflect_r1.readers.format import FORMAT_NAMES

_FORMATS = f"{', '.join(FORMAT_NAMES)}, or an import path"
_SOURCE = "a file, a folder or a Hub id"
_SHARE, _COUNT = within(float, 0, 1), within(int, 1)


def add_commands(commands: Any) -> None:
    data = commands.add_parser("data", help="prepare training data").add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, module: str, help: str) -> ArgumentParser:
        def run(args: Namespace) -> None:
            getattr(import_module(f"reflect_r1.cli.{module}"), name)(args)

        parser = data.add_parser(name, help=help, description=f"{help[0].upper()}{help[1:]}.")
        parser.set_defaults(run=run)
        return parser

    parser = command("convert", "data", "write a published data set as a question file; needs no videos")
    _add_source(parser, required=True)
    _add_output(parser)

    parser = command("questions", "data_jobs", "have a model write multiple-choice questions from captions or frames")
    _add_source(parser, "a folder of videos, a file of video and caption, or a set in --format", default=None)
    parser.add_argument("--scene_seconds", type=within(float, 1), default=30.0, help="videos with no caption are cut")
    parser.add_argument("--per_video", type=_COUNT, default=4, help="the most scenes of a video with no caption")
    parser.add_argument("--whole_video", action="store_true", help="ask each question of the video, not of its scene")
    _add_job(parser)

    parser = command("check", "data", "find what is wrong with questions or traces, and plot sources and durations")
    _add_source(parser, nargs="+")
    parser.add_argument("--against", nargs="+", default=[], metavar="[FORMAT=]PATH", help="benchmarks to stay clear of")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="draw sources and durations, as .png, .svg or .pdf")
    parser.add_argument("--num_proc", type=_COUNT, help="processes that open videos")
    _add_output(parser, "write the rows with no fault there", required=False)

    parser = command("split", "data", "write train.jsonl and test.jsonl with no video in common")
    _add_source(parser)
    parser.add_argument("--test", type=_SHARE, default=0.1, help="its share of the questions")
    parser.add_argument("--validation", type=_SHARE, default=0.0, help="the share of a validation.jsonl")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--output_dir", type=Path, required=True)
    parser.add_argument("--overwrite", action="store_true", help="replace the files if they exist")

    parser = command("splice", "data", "hide the answers of labelled clips in longer videos, among other clips")
    _add_source(parser)
    add = parser.add_argument
    add("--seconds", type=_COUNT, default=60, help="the length of each new video")
    add("--shown_seconds", type=_COUNT, help="cut longer evidence to this, if any moment of it shows the answer")
    add("--copies", type=_COUNT, default=1, help="videos for each question")
    add("--filler", type=Path, help="a folder of videos to surround the answers; the default is the other clips")
    add("--fps", type=_COUNT, default=2, help="frames a second, of which searches see 2 by default")
    add("--shuffle_options", action="store_true", help="anew in each copy; not for options such as 'A and B'")
    add("--seed", type=int, default=0)
    add("--output_dir", type=Path, required=True)
    add("--overwrite", action="store_true", help="replace the videos and questions that are there")

    parser = command("mix", "data", "draw questions from several sources, by a recipe")
    parser.add_argument("recipe", type=Path, help="a YAML file, such as data/rl_30k.yaml")
    parser.add_argument("--size", type=_COUNT, help="instead of the recipe's")
    _add_output(parser)

    parser = command("synthesize", "data_jobs", "write SFT traces by running a teacher through the three stages")
    _add_source(parser, nargs="+")
    teacher = parser.add_mutually_exclusive_group()
    teacher.add_argument("--teacher", help="a scripted teacher's import path; with no teacher or model, LabelTeacher")
    _add_job(parser, teacher)
    add = parser.add_argument_group("filter").add_argument
    add("--balance", **SWITCH, default=True, help="keep as many of each stage; false keeps all that pass")
    add("--abstention_share", type=_SHARE, default=0.2, help="of verification")
    add("--overturn_share", type=_SHARE, default=0.3, help="of arbitration: those that mend a wrong first answer")
    add("--size", type=_COUNT, help="the most stages to keep in all")
    add("--keep_wrong", action="store_true", help="imitate the teacher's wrong answers too")

    parser = command("select", "data_jobs", "keep the questions that a judge cannot answer from four frames")
    _add_source(parser)
    _add_job(parser)


def _add_source(
    parser: ArgumentParser,
    help: str = _SOURCE,
    nargs: Any = None,
    required: bool = False,
    default: str | None = "questions",
) -> None:
    parser.add_argument("data", nargs=nargs, metavar="PATH", help=help)
    parser.add_argument("--format", required=required, default=default, help=_FORMATS)
    parser.add_argument("--video_root", help="where the videos are; the default is the published layout")


def _add_output(parser: ArgumentParser, help: str = "the JSON Lines file to write", required: bool = True) -> None:
    parser.add_argument("--output", type=Path, required=required, help=help)
    parser.add_argument("--overwrite", action="store_true", help="replace the output if it exists")


def _add_job(parser: ArgumentParser, teachers: Any = None) -> None:
    parser.add_argument("--output", type=Path, required=True, help="the JSON Lines file to write")
    finished = parser.add_mutually_exclusive_group().add_argument
    finished("--resume", action="store_true", help="write the output again, asking only what failed or is new")
    finished("--overwrite", action="store_true", help="start again, and replace the output")
    parser.add_argument("--limit", type=_COUNT, help="only the first so many")
    parser.add_argument("--protocol", nargs="+", help="names or files, each laid over those before it")
    (teachers or parser).add_argument("--model_name_or_path", required=not teachers, help=MODEL_HELP)
    add_engine_flags(parser.add_argument_group("model").add_argument)
