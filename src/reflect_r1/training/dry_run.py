"""What a run will need, worked out from a sample of its data and without loading any weights."""

import math
import random
from collections.abc import Sequence
from statistics import fmean, median
from typing import Any

from transformers import AutoConfig

from reflect_r1.backbones.base import Backbone, Tokens
from reflect_r1.errors import UserError
from reflect_r1.protocol.conversation import conversation
from reflect_r1.protocol.questions import Question
from reflect_r1.protocol.records import Rollout, Search, StageRecord, Turn
from reflect_r1.protocol.stages import Protocol
from reflect_r1.training.config import SDGRPOConfig
from reflect_r1.training.run_inputs import RunInputs
from reflect_r1.training.trace_collator import TraceCollator
from reflect_r1.training.tree_pass import TreePass, plan_passes
from reflect_r1.video.library import Clip, VideoLibrary
from reflect_r1.video.overview import plan_overview

_DECODED = 6  # questions whose videos are decoded, from the shortest to the longest
_MEASURED = 2000  # questions whose videos' headers are read
_TYPICAL_TURN = 0.25  # of `max_turn_tokens`


def describe_run(inputs: RunInputs, args: Any) -> dict[str, str]:
    """Lines to print, by their labels."""
    library = VideoLibrary(inputs.protocol.search)
    rows = random.Random(0).sample(range(len(inputs.questions)), min(_MEASURED, len(inputs.questions)))
    shapes = {video: library.store.sampled_shape(video) for video in {inputs.questions[row].video for row in rows}}
    rows = _spread(sorted(rows, key=lambda row: shapes[inputs.questions[row].video]), _DECODED)

    videos = len({question.video for question in inputs.questions})
    lines = {
        "model": f"{inputs.backbone.model_type}, {inputs.backbone.max_tokens:,} tokens of context",
        "stages": ", ".join(inputs.protocol.stages),
        "data": f"{len(inputs.questions):,} questions on {videos:,} videos, all of which open",
    }
    if isinstance(args, SDGRPOConfig):
        lines |= _sdgrpo_work(inputs, args, library, rows)
    else:
        lines |= _sft_work(inputs, args, library, rows)
    return lines | _disk(inputs, args, library, shapes, rows)


def _spread[T](items: Sequence[T], count: int) -> list[T]:
    return [items[place] for place in sorted({round(n * (len(items) - 1) / (count - 1)) for n in range(count)})]


def _figures(values: Sequence[int]) -> str:
    return f"{median(values):,.0f} ({min(values):,} to {max(values):,})"


def _tokens(passes: Sequence[TreePass]) -> int:
    return sum(len(tree_pass.growth.token_ids) for tree_pass in passes)


def _steps(args: Any, batches: int, questions: int) -> str:
    """`batches` are the micro-batches of one process in an epoch."""
    steps = math.ceil(args.num_train_epochs * math.ceil(batches / args.gradient_accumulation_steps))
    steps = args.max_steps if args.max_steps > 0 else steps
    return f"{steps:,} of {questions} questions each, on {args.world_size} process(es)"


def _sft_work(inputs: RunInputs, args: Any, library: VideoLibrary, rows: list[int]) -> dict[str, str]:
    collate = TraceCollator(
        inputs.protocol, inputs.backbone, library, args.max_tree_tokens, args.max_length, args.video_root
    )
    size, accumulated = args.per_device_train_batch_size, args.gradient_accumulation_steps
    traces = [collate([inputs.dataset[row]]) for row in rows]
    passes = [_passes_per_step(it["passes"], size, args) for it in traces]
    batches = math.ceil(len(inputs.questions) / (size * args.world_size))
    return {
        "steps": _steps(args, batches, size * accumulated * args.world_size),
        "tokens per group": _figures([_tokens(it["passes"]) for it in traces]) + ", a question's stages in one tree",
        "passes per step": _figures(passes) + " on each process",
    }


def _passes_per_step(passes: Sequence[TreePass], questions: int, args: Any) -> int:
    """For batches of `questions` like this one. They share next to nothing, but small ones go in one pass."""
    filled = math.ceil(questions * _tokens(passes) / args.max_tree_tokens)
    return args.gradient_accumulation_steps * min(max(len(passes), filled), questions * len(passes))


def _sdgrpo_work(inputs: RunInputs, args: Any, library: VideoLibrary, rows: list[int]) -> dict[str, str]:
    protocol, backbone, accumulated = inputs.protocol, inputs.backbone, args.gradient_accumulation_steps
    groups = args.per_device_train_batch_size // args.num_generations
    generations = len(inputs.questions) // (args.generation_batch_size // args.num_generations)
    lines = {
        "steps": _steps(
            args, generations * args.steps_per_generation * args.num_iterations, groups * accumulated * args.world_size
        )
    }
    typical = max(1, int(protocol.max_turn_tokens * _TYPICAL_TURN))
    for label, searches, turn_tokens, assumption in (
        ("", 1, typical, f"with one search a stage and {typical} tokens a turn"),
        (" at most", None, protocol.max_turn_tokens, "if every turn and token is used"),
    ):
        tokens, passes, longest = [], [], 0
        for row in rows:
            question = inputs.questions[row]
            clip, rng = library.open(question.video, question.start, question.end), random.Random(row)
            group = [
                stage
                for _ in range(args.num_generations)
                for stage in _imagined(question, clip, protocol, backbone, searches, turn_tokens, rng)
            ]
            planned = plan_passes(group, backbone, args.max_tree_tokens)
            tokens.append(_tokens(planned))
            passes.append(_passes_per_step(planned, groups, args))
            longest = max(longest, *(backbone.length(it.units) for it in group))
        lines[f"tokens per group{label}"] = f"{_figures(tokens)} {assumption}; {longest:,} in the longest conversation"
        lines[f"passes per step{label}"] = _figures(passes) + " on each process"
    return lines


def _imagined(
    question: Question,
    clip: Clip,
    protocol: Protocol,
    backbone: Backbone,
    searches: int | None,
    turn_tokens: int,
    rng: random.Random,
) -> list[Tokens]:
    """The conversations of a rollout that shares no turn with another, and whose searches return all they may."""

    def turn(searching: bool) -> Turn:
        tokens = tuple(rng.choices(range(len(backbone.tokenizer)), k=turn_tokens))
        found = sorted(rng.sample(range(len(clip.times)), min(protocol.search.max_frames, len(clip.times))))
        return Turn(" a" * turn_tokens, tokens, Search(frames=tuple(map(clip.frame, found))) if searching else None)

    rollout = Rollout(question, overview=plan_overview(clip, protocol.overview, backbone.tiling))
    for name, stage in protocol.stages.items():
        count = min(searches or stage.max_turns, stage.max_turns - 1) if stage.tools else 0
        rollout.stages[name] = StageRecord([*(turn(searching=True) for _ in range(count)), turn(searching=False)])
    return [backbone.labelled_tokens(conversation(protocol, rollout, name)) for name in protocol.stages]


def _disk(
    inputs: RunInputs, args: Any, library: VideoLibrary, shapes: dict[str, tuple[int, int]], rows: list[int]
) -> dict[str, str]:
    decoded = [library.store.open(inputs.questions[row].video) for row in rows]
    jpeg_bytes = sum(len(picture) for video in decoded for picture in video.pictures)
    per_pixel = jpeg_bytes / sum(len(video.times) * math.prod(video.size) for video in decoded)
    searches = isinstance(args, SDGRPOConfig) and any(stage.tools for stage in inputs.protocol.stages.values())
    vector_bytes = 4 * _embedding_width(library.settings.model) if searches else 0
    videos = len({question.video for question in (*inputs.questions, *(inputs.eval_questions or ()))})
    needed = videos * fmean(frames * (pixels * per_pixel + vector_bytes) for frames, pixels in shapes.values())

    cache = library.store.cache
    free = cache.free
    lines = {
        "frame store": f"about {_size(needed)}{', plus frozen features,' if args.freeze_vision_tower else ''} in "
        f"{cache.folder}, which is limited to {_size(cache.size_limit)} and has {_size(free)} free"
    }
    if min(needed, cache.size_limit) > free + cache.size:
        lines["warning"] = "The disk will fill. Move the store with REFLECT_R1_CACHE, or lower REFLECT_R1_CACHE_GB."
    elif needed > cache.size_limit:
        lines["warning"] = "Videos will be dropped from the store and decoded again. Raise REFLECT_R1_CACHE_GB."
    return lines


def _embedding_width(name: str) -> int:
    try:
        return AutoConfig.from_pretrained(name).vision_config.hidden_size
    except (OSError, ValueError, AttributeError) as error:
        raise UserError(f"Cannot load the search model {name!r}: {error}") from error


def _size(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:,.2f} MB"
