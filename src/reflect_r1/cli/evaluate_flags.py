"""The flags of `evaluate.py`."""

from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from pathlib import Path

from reflect_r1.cli.flags import SWITCH, within
from reflect_r1.cli.model_flags import MODEL_HELP, add_engine_flags, batch_size
from reflect_r1.protocol.loading import BUILTIN
from reflect_r1.readers.format import FORMAT_NAMES


def parse_flags(argv: Sequence[str] | None) -> Namespace:
    parser = _parser()
    args = parser.parse_args(argv)
    args.batch_size = batch_size(args)
    if args.constrain and (args.base_url or args.predictions):
        parser.error("--constrain needs a model that runs here")
    if args.base_url and (args.use_vllm or args.predictions):
        parser.error("--base_url cannot be used with --use_vllm or --predictions")
    return args


def _parser() -> ArgumentParser:
    parser = ArgumentParser(
        "evaluate.py", description="Evaluate a model, or score saved predictions. Run a command again to resume it."
    )

    add = parser.add_argument_group("questions").add_argument
    add("--benchmark", default="questions", help=f"the format of --data: {', '.join(FORMAT_NAMES)}, or an import path")
    add("--data", required=True, help="a file, a folder or a Hub id")
    add("--video_root", help="where the videos are; the default is the published layout, or the question file's folder")
    add("--subtitles", **SWITCH, help="show them; the default is false for videomme, and true otherwise")
    add("--limit", type=within(int, 1), help="only the first so many questions")

    group = parser.add_argument_group("answers")
    source, add = group.add_mutually_exclusive_group(required=True), group.add_argument
    source.add_argument("--model_name_or_path", help=MODEL_HELP)
    source.add_argument("--predictions", help="JSON Lines of id and response, scored without a model")
    builtin = ", ".join(sorted(path.stem for path in BUILTIN.glob("*.yaml")))
    add("--protocol", nargs="+", help=f"{builtin}, or a file; the default is the checkpoint's own")
    add("--constrain", **SWITCH, default=False, help="hold replies to the turn grammar, for an untrained model")
    add_engine_flags(add)

    add = parser.add_argument_group("results").add_argument
    add("--output_dir", type=Path, required=True)
    add("--label", help="the name in tables; results with one label share a row")
    add("--group_by", nargs="+", default=[], metavar="TAG", help="also report accuracy by these tags")
    add("--ssim", **SWITCH, default=True, help="false skips Haystack's visual scores, which are slow")
    add("--overwrite", action="store_true", help="start again, and replace what is in --output_dir")
    return parser
