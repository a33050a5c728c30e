"""The commands of `reflect-r1 data` that ask a model. Each can be shared among ranks, and goes on after a kill."""

import json
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from reflect_r1.cli.model_flags import batch_size, describe_model, load_reflector
from reflect_r1.cli.running import loading_libraries, progress_to_stderr
from reflect_r1.errors import UserError
from reflect_r1.files import refuse_inputs
from reflect_r1.protocol.loading import extends_checkpoint, load_protocol
from reflect_r1.protocol.stages import Protocol
from reflect_r1.ranks import joined_ranks, rank
from reflect_r1.readers.items import Caption, Tally
from reflect_r1.readers.questions import require_json_lines
from reflect_r1.readers.scenes import read_scenes
from reflect_r1.readers.sources import answered_questions

with loading_libraries():
    from reflect_r1.backbones.loading import resolve_protocol
    from reflect_r1.synthesis.filtering import Rule
    from reflect_r1.synthesis.job import Job
    from reflect_r1.synthesis.question_writing import WRITER_PROTOCOL, write_new_questions
    from reflect_r1.synthesis.selection import JUDGE_PROTOCOL, select_hard
    from reflect_r1.synthesis.synthesize import scripted_job, write_traces


def synthesize(args: Namespace) -> None:
    name = args.model_name_or_path
    if not name and (args.base_url or args.use_vllm or args.temperature):
        raise UserError("--base_url, --use_vllm and --temperature need --model_name_or_path.")
    asked = [it for data in args.data for it in answered_questions(data, args.format, args.video_root)][: args.limit]
    if name:
        protocol = resolve_protocol(name, args.protocol, "paper", on_hub=not args.base_url)
        job = _job(args, protocol)
    else:
        protocol = load_protocol(args.protocol or "paper")
        job = scripted_job(args.output, protocol, args.teacher, args.seed, _if_finished(args))
    rule = Rule(args.abstention_share, args.overturn_share, args.balance, args.size, args.keep_wrong, args.seed)
    _run(args, lambda: write_traces(asked, protocol, job, rule))


def select(args: Namespace) -> None:
    asked = answered_questions(args.data, args.format, args.video_root)[: args.limit]
    protocol = _around(JUDGE_PROTOCOL, args.protocol)
    _run(args, lambda: select_hard(asked, protocol, _job(args, protocol)))


def questions(args: Namespace) -> None:
    left_out, scenes = Tally(), list[Caption]()
    for item in read_scenes(args.data, args.format, args.video_root, args.scene_seconds, args.per_video):
        scenes.append(item) if isinstance(item, Caption) else left_out.add(item)
        if len(scenes) == args.limit:
            break
    if not scenes:
        raise UserError(f"{args.data}: has no scene to write about. {left_out}".strip())
    protocol = _around(WRITER_PROTOCOL, args.protocol)
    job, writer = _job(args, protocol), args.model_name_or_path
    _run(args, lambda: write_new_questions(scenes, protocol, job, writer, left_out, args.whole_video, args.seed))


def _around(own: Path, named: list[str] | None) -> Protocol:
    """A whole protocol that the user names lends its search settings. Their files that extend one go over ours."""
    bases = [] if not named or extends_checkpoint(named[0]) else named[:1]
    return load_protocol([*bases, own, *(named or [])[len(bases) :]])


def _if_finished(args: Namespace) -> Any:
    return "overwrite" if args.overwrite else "resume" if args.resume else "refuse"


def _job(args: Namespace, protocol: Protocol) -> Job:
    load = partial(load_reflector, args, protocol)
    return Job(args.output, describe_model(args), load, batch_size(args), _if_finished(args))


def _run(args: Namespace, work: Callable[[], dict[str, Any]]) -> None:
    require_json_lines(args.output)
    refuse_inputs([args.output], args.data if isinstance(args.data, list) else [args.data])
    with progress_to_stderr(), joined_ranks():
        report = work()
    if rank() == 0:
        print(json.dumps(report))
