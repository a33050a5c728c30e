"""The flags of `evaluate.py`."""

import math
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from reflect_r1.protocol.loading import BUILTIN
from reflect_r1.readers.format import FORMAT_NAMES


def parse_flags(argv: Sequence[str] | None) -> Namespace:
    parser = _parser()
    args = parser.parse_args(argv)
    if args.batch_size < 1 or (args.limit is not None and args.limit < 1) or not 0 <= args.temperature < math.inf:
        parser.error("--batch_size and --limit must be at least 1, and --temperature at least 0")
    if args.base_url and (args.use_vllm or args.predictions):
        parser.error("--base_url cannot be used with --use_vllm or --predictions")
    return args


def _parser() -> ArgumentParser:
    parser = ArgumentParser(
        "evaluate.py", description="Evaluate a model, or score saved predictions. Run a command again to resume it."
    )
    switch: dict[str, Any] = {"type": _boolean, "nargs": "?", "const": True, "metavar": "true|false"}

    add = parser.add_argument_group("questions").add_argument
    add("--benchmark", default="questions", help=f"the format of --data: {', '.join(FORMAT_NAMES)}, or an import path")
    add("--data", required=True, help="a file, a folder or a Hub id")
    add("--video_root", help="where the videos are; the default is the published layout, or the question file's folder")
    add("--subtitles", **switch, help="show them; the default is false for videomme, and true otherwise")
    add("--limit", type=int, help="only the first so many questions")

    group = parser.add_argument_group("answers")
    source, add = group.add_mutually_exclusive_group(required=True), group.add_argument
    source.add_argument("--model_name_or_path", help="a checkpoint folder, a Hub id, or a server's name for its model")
    source.add_argument("--predictions", help="JSON Lines of id and response, scored without a model")
    builtin = ", ".join(sorted(path.stem for path in BUILTIN.glob("*.yaml")))
    add("--protocol", nargs="+", help=f"{builtin}, or a file; the default is the checkpoint's own")
    add("--base_url", type=_url, help="an OpenAI-compatible server, such as http://localhost:8000/v1")
    add("--batch_size", type=int, default=8, help="questions answered together")
    add("--temperature", type=float, default=0.0, help="0 is greedy")
    add("--seed", type=int, default=0)
    add("--use_vllm", action="store_true", help="generate with vLLM, one engine on each GPU")
    add("--vllm_gpu_memory_utilization", type=float, default=0.8, help="leave some for the search model")
    add("--vllm_max_model_length", type=int, help="the default is the context, or at most 65,536")

    add = parser.add_argument_group("results").add_argument
    add("--output_dir", type=Path, required=True)
    add("--label", help="the name in tables; results with one label share a row")
    add("--group_by", nargs="+", default=[], metavar="TAG", help="also report accuracy by these tags")
    add("--ssim", **switch, default=True, help="false skips Haystack's visual scores, which are slow")
    add("--overwrite", action="store_true", help="start again, and replace what is in --output_dir")
    return parser


def _boolean(text: str) -> bool:
    if text.lower() not in ("true", "false"):
        raise ArgumentTypeError("expected true or false")
    return text.lower() == "true"


def _url(text: str) -> str:
    """It is written to the manifest, so it may hold no secret."""
    try:
        parts = urlsplit(text)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or "@" in parts.netloc or parts.query:
        raise ArgumentTypeError("expected http(s)://host/path, with no password or query; put a key in OPENAI_API_KEY")
    return text
