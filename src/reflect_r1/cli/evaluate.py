"""`evaluate.py`: accuracy per stage on a question file or a benchmark, from a model or from saved predictions."""

import argparse
import hashlib
import json
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from reflect_r1.cli.running import reporting_mistakes
from reflect_r1.errors import UserError
from reflect_r1.evaluation.metrics import score_predictions
from reflect_r1.evaluation.tables import markdown, result_rows
from reflect_r1.files import refuse_overwrite, write_whole
from reflect_r1.protocol.loading import load_protocol
from reflect_r1.protocol.questions import Question
from reflect_r1.ranks import joined_ranks, rank, world_size
from reflect_r1.readers.formats import FORMATS
from reflect_r1.readers.predictions import read_predictions


def main(argv: Sequence[str] | None = None) -> None:
    args = _parser().parse_args(argv)
    if args.predictions and rank() > 0:
        return  # scoring is one process's work
    with reporting_mistakes():
        output = args.output_dir / "metrics.json"
        if not args.overwrite:
            refuse_overwrite(output, "--overwrite")
        benchmark = FORMATS[args.benchmark]
        questions = benchmark.read(args.data, args.video_root)
        if args.predictions:
            predictions = read_predictions(args.predictions, {question.id for question in questions})
            metrics = score_predictions(questions, predictions, load_protocol(args.protocol or "paper"), benchmark)
        else:
            with joined_ranks():
                metrics = _run_model(args, questions)
        if rank() > 0:
            return
        with write_whole(output) as file:
            json.dump({"format_version": 1, **metrics}, file, indent=2)
        print(markdown(result_rows({args.model_name_or_path or args.predictions: metrics})))
        if metrics["failed"] == len(questions):
            raise UserError("Every question failed. Check the video paths and --video_root.")


def _run_model(args: argparse.Namespace, questions: list[Question]) -> dict[str, Any]:
    # These load torch, which scoring predictions does without.
    from reflect_r1.evaluation.run import evaluate_model
    from reflect_r1.rollout.engine import Sampling
    from reflect_r1.rollout.reflector import Reflector
    from reflect_r1.rollout.vllm_engine import VLLMSettings

    if args.batch_size < 1 or args.temperature < 0:
        raise UserError("--batch_size must be at least 1, and --temperature at least 0.")
    if not args.overwrite:  # a training run keeps its rollouts under the same name
        refuse_overwrite(args.output_dir / "rollouts.jsonl", "--overwrite")
    sampling = Sampling(args.temperature, seed=args.seed * world_size() + rank())
    vllm = VLLMSettings(args.vllm_gpu_memory_utilization, args.vllm_max_model_length) if args.use_vllm else None
    reflector = Reflector.from_pretrained(args.model_name_or_path, args.protocol, sampling, vllm)
    files = sorted(Path(args.data).glob("*.json")) or [Path(args.data)]
    run = {
        **{
            name: getattr(args, name)
            for name in ("model_name_or_path", "benchmark", "temperature", "seed", "batch_size")
        },
        "processes": world_size(),
        "data_sha256": hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest(),
        "versions": {
            name: version(name) for name in ("reflect-r1", "torch", "transformers", *["vllm"] * args.use_vllm)
        },
        "protocol": reflector.protocol.model_dump(mode="json"),
    }
    return evaluate_model(reflector, questions, args.output_dir, args.batch_size, FORMATS[args.benchmark]) | {
        "run": run
    }


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("evaluate.py", description=__doc__)
    parser.add_argument("--benchmark", choices=FORMATS, default="questions", help="the format of --data")
    parser.add_argument("--data", required=True, help="the question file, or the benchmark's")
    parser.add_argument("--output_dir", type=Path, required=True)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--model_name_or_path", help="a checkpoint folder or Hub id")
    source.add_argument("--predictions", help="JSON Lines of id and response, scored without a model or videos")
    parser.add_argument("--protocol", help="a name or a file; the default is the checkpoint's own")
    parser.add_argument("--video_root", help="where relative video paths start; the default is the data's folder")
    parser.add_argument("--batch_size", type=int, default=8, help="questions answered together")
    parser.add_argument("--temperature", type=float, default=0.0, help="0 is greedy")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--use_vllm", action="store_true", help="generate with vLLM, one engine on each GPU")
    parser.add_argument(
        "--vllm_gpu_memory_utilization", type=float, default=0.8, help="leave some for the search model"
    )
    parser.add_argument("--vllm_max_model_length", type=int, help="the default is the context, or at most 65,536")
    parser.add_argument("--overwrite", action="store_true", help="replace results that are already in --output_dir")
    return parser
