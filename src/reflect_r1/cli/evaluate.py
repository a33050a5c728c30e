"""`evaluate.py`: accuracy with intervals, on a benchmark or a question file, from a model or saved predictions."""

from argparse import Namespace
from collections.abc import Sequence
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from reflect_r1.cli.evaluate_flags import parse_flags
from reflect_r1.cli.model_flags import describe_model, load_reflector
from reflect_r1.cli.running import loading_libraries, progress_to_stderr, reporting_mistakes
from reflect_r1.errors import UserError
from reflect_r1.evaluation.behaviour import behaviour_metrics
from reflect_r1.evaluation.costs import cost_metrics
from reflect_r1.evaluation.metrics import group_questions
from reflect_r1.evaluation.run_folder import RunFolder, claimed
from reflect_r1.evaluation.scoring import METRICS_FILE, SCORE_FILES, score_into
from reflect_r1.evaluation.summary import summary_tables
from reflect_r1.evaluation.tables import markdown
from reflect_r1.files import check_outputs, write_json
from reflect_r1.protocol.loading import load_protocol
from reflect_r1.protocol.questions import Question
from reflect_r1.protocol.stages import Protocol
from reflect_r1.ranks import joined_ranks, rank, world_size
from reflect_r1.readers.format import Format, format_named
from reflect_r1.readers.predictions import Prediction, read_predictions
from reflect_r1.readers.sources import read_source


def main(argv: Sequence[str] | None = None) -> None:
    args = parse_flags(argv)
    if args.predictions and rank() > 0:
        return  # scoring is one process's work
    with reporting_mistakes(), claimed(args.output_dir):
        form = format_named(args.benchmark)
        needs_videos = not args.predictions or bool(form.reference_frames)
        found = read_source(form, args.data, args.video_root, args.subtitles, needs_videos)
        questions = found.questions[: args.limit]
        groups = group_questions(questions, form, args.group_by)
        run = _describe(args, form, found.source.sha256, cut=len(questions) < len(found.questions))

        if args.predictions:
            check_outputs([args.output_dir / name for name in SCORE_FILES], [], args.overwrite)
            predictions = read_predictions(args.predictions, {question.id for question in found.questions})
            protocol, costs = load_protocol(args.protocol or "paper"), dict[str, Any]()
        else:
            with progress_to_stderr(), joined_ranks():
                protocol, predictions, costs = _run_model(args, questions, run)
        if rank() > 0:
            return
        metrics = score_into(args.output_dir, questions, predictions, protocol, form, groups, args.ssim) | costs
        left_out = {"left_out": found.left_out.counts} if found.left_out.reasons else {}
        metrics = {"format_version": 1, **metrics, **left_out, "run": run}
        write_json(metrics, args.output_dir / METRICS_FILE)
        print(markdown(summary_tables({run["label"]: metrics})))
        _check_failures(metrics, questions, predictions)


def _describe(args: Namespace, form: Format, data_sha256: str, cut: bool) -> dict[str, Any]:
    """The part of the manifest that needs no model. The label says whatever makes a result differ from the usual."""
    subtitles = form.subtitles if args.subtitles is None else args.subtitles
    notes = [] if args.label or args.predictions else list(args.protocol or ())
    notes += [f"{'with' if subtitles else 'without'} subtitles"] * (subtitles != form.subtitles)
    notes += [f"temperature {args.temperature:g}"] * bool(args.temperature)
    notes += ["constrained"] * args.constrain
    notes += [f"first {args.limit}"] * cut
    label = args.label or args.model_name_or_path or args.predictions
    return {
        "format_version": 1,
        "label": f"{label} ({', '.join(notes)})" if notes else label,
        **{name: getattr(args, name) for name in ("benchmark", "data", "seed")},
        "data_sha256": data_sha256,
        "limit": args.limit if cut else None,
        "subtitles": subtitles,
        "versions": {"reflect-r1": version("reflect-r1")},
    }


def _run_model(
    args: Namespace, questions: list[Question], run: dict[str, Any]
) -> tuple[Protocol, dict[str, Prediction], dict[str, Any]]:
    """Completes `run`. Returns the protocol, the predictions, and what they cost."""
    if args.subtitles and not any(question.subtitles for question in questions):
        raise UserError(f"--subtitles: no question of {args.data} has any.")
    if (files := [it.subtitles for it in questions if it.subtitles]) and not any(Path(it).exists() for it in files):
        raise UserError(f"{files[0]} is missing, as are all other subtitles. To do without, pass --subtitles false.")

    # These load torch, which scoring predictions does without.
    with loading_libraries():
        from reflect_r1.backbones.loading import resolve_protocol
        from reflect_r1.evaluation.run import answer_questions
        from reflect_r1.rollout.loop import Aids

    run |= describe_model(args)
    protocol = resolve_protocol(args.model_name_or_path, args.protocol, on_hub=not args.base_url).for_evaluation()
    run["versions"] |= {package: version(package) for package in ("av", "torch", "transformers", run["engine"])}
    run |= {key: getattr(args, key) for key in ("model_name_or_path", "base_url", "batch_size")}
    run |= {"processes": world_size(), "constrained": args.constrain}
    run["protocol"] = protocol.model_dump(mode="json")
    folder = RunFolder(args.output_dir, run, questions, args.overwrite)
    load = partial(load_reflector, args, protocol)
    rollouts, predictions = answer_questions(questions, protocol, load, folder, args.batch_size, Aids(args.constrain))
    behaviour = {"behaviour": behaviour_metrics(rollouts, protocol)}
    return protocol, predictions, cost_metrics(rollouts, protocol) | behaviour


def _check_failures(metrics: dict[str, Any], questions: list[Question], predictions: dict[str, Prediction]) -> None:
    """A few failures are counted. If nothing worked, the scores mean nothing."""
    if metrics["failed"] == len(questions):
        cause = next((it.error for it in predictions.values() if it.error), "none has a prediction.")
        raise UserError(f"Every question failed. The first cause: {cause}")
    if (found := metrics.get("keyframes")) and found["unreadable"] and not found["official"]["questions"]:
        raise UserError("No video could be read, so every search scored 0. Check --video_root.")
