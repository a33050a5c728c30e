"""Qwen2.5-VL and one group, at several sizes. The benchmark shape is an eighth of 7B's widths and of the lengths."""

import json
import random
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from transformers import SiglipConfig, SiglipImageProcessor, SiglipModel

from reflect_r1.demo.model import save_random_qwen, word_tokenizer
from reflect_r1.protocol.frames import Tiling, time_label
from reflect_r1.protocol.loading import load_protocol
from reflect_r1.protocol.questions import Question
from reflect_r1.protocol.records import Rollout, Search, StageRecord, Turn
from reflect_r1.protocol.stages import OverviewSettings, Prompts, Protocol, SearchSettings
from reflect_r1.video.library import VideoLibrary
from reflect_r1.video.overview import plan_overview
from reflect_r1.video.writing import write_video


@dataclass(frozen=True)
class Lengths:
    """The defaults are an eighth of the paper's."""

    prompt_scale: int = 1
    turn_tokens: int = 19
    frame_size: tuple[int, int] = (220, 124)  # 32 tokens
    overview_frames: int = 92  # 46 pairs of 28 tokens: 1,288
    overview_frame_tokens: int = 31  # the most that a pair may take
    group_size: int = 8
    video_frames: int = 128  # every search gets its own, which is the worst case
    searches: int = 1  # in each stage that has tools
    distinct_results: int = 8  # among a stage's searches


def _text(layers: int, width: int, mlp: int, heads: int, kv_heads: int, vocabulary: int) -> dict[str, int]:
    sizes = {"num_hidden_layers": layers, "hidden_size": width, "intermediate_size": mlp, "vocab_size": vocabulary}
    return sizes | {"num_attention_heads": heads, "num_key_value_heads": kv_heads}


def _vision(layers: int, width: int, mlp: int, heads: int) -> dict[str, Any]:
    sizes = {"depth": layers, "hidden_size": width, "intermediate_size": mlp, "num_heads": heads}
    return sizes | {"fullatt_block_indexes": [*range(7, layers - 1, 8), layers - 1]}


EIGHTH = Lengths()
_PAPER = Lengths(prompt_scale=8, turn_tokens=152, frame_size=(448, 448), overview_frames=730, overview_frame_tokens=192)
_TINY = Lengths(turn_tokens=16, frame_size=(56, 56), overview_frames=2, group_size=3)
SHAPES = {
    "tiny": (_text(2, 64, 64, 2, 1, 2700) | {"initializer_range": 0.1}, _vision(1, 32, 32, 2), _TINY),
    "eighth": (_text(4, 448, 2368, 7, 1, 2700), _vision(4, 160, 428, 2), EIGHTH),
    "3B": (
        _text(36, 2048, 11_008, 16, 2, 151_936) | {"tie_word_embeddings": True},
        _vision(32, 1280, 3420, 16),
        _PAPER,
    ),
    "7B": (_text(28, 3584, 18_944, 28, 4, 152_064), _vision(32, 1280, 3420, 16), _PAPER),
}
_FRAMES_PER_SEARCH = 8
_WORDS = [f"w{number}" for number in range(1100)]


def _words(count: int, seed: str) -> str:
    return " ".join(random.Random(seed).choices(_WORDS, k=count))


def make_protocol(folder: Path, lengths: Lengths = EIGHTH, layout: str = "paper") -> Protocol:
    """The layout's stages, with prompts cut to scale. At an eighth, intuition's comes to 1,350 tokens."""

    def words(count: int, seed: str) -> str:
        return _words(count * lengths.prompt_scale, seed)

    stages = {
        "intuition": {"system": words(25, "s1"), "user": "{overview}{question} " + words(10, "u1")},
        "verification": {"system": words(8, "s2"), "user": "{evidence}{question} " + words(4, "u2")},
        "arbitration": {"user": words(6, "u3") + " {verification.reply} " + words(8, "v3")},
    }
    if layout == "released":
        shown = "{overview}{evidence}{question} {intuition.reply} {verification.reply} "
        stages["arbitration"] = {"system": words(25, "s3"), "user": words(2, "u3") + shown + words(8, "v3")}
    overview = OverviewSettings(max_frames=lengths.overview_frames, max_frame_tokens=lengths.overview_frame_tokens)
    prompts, search = Prompts.model_validate({"stages": stages}), SearchSettings(model=save_embedder(folder))
    return load_protocol(layout).model_copy(update={"prompts": prompts, "overview": overview, "search": search})


@cache
def make_tokenizer() -> Any:
    times = [time_label(index / 2) for index in range(EIGHTH.video_frames)]
    calls = [_call("w0", first) for first in range(EIGHTH.video_frames)]
    return word_tokenizer(
        [*_WORDS, *times, *calls, "<think></think><answer></answer>", "system\nuser\nassistant\ntool "]
    )


def save_model(folder: Path, name: str = "eighth") -> str:
    save_random_qwen(folder / "model", make_tokenizer(), *SHAPES[name][:2])
    return str(folder / "model")


def save_embedder(folder: Path, width: int = 32, text_layers: int = 1) -> str:
    """Both sides search alike, so a large embedder would only add the same seconds to each."""
    tokenizer, path = make_tokenizer(), folder / f"embedder{width}"
    sizes = {"hidden_size": width, "intermediate_size": 4 * width, "num_attention_heads": max(1, width // 64)}
    text = {"vocab_size": len(tokenizer), "bos_token_id": None, "eos_token_id": None, "num_hidden_layers": text_layers}
    vision = {"image_size": 32, "num_hidden_layers": 1}
    model = SiglipModel(SiglipConfig(text_config=text | sizes, vision_config=vision | sizes))
    for part in (model, tokenizer, SiglipImageProcessor(size={"height": 32, "width": 32})):
        part.save_pretrained(path)
    return str(path)


def _call(query: str, first: int) -> str:
    """A search whose window holds as many candidates as it returns, from candidate `first` on."""
    arguments = {"query": query, "start_time": first / 2, "end_time": (first + _FRAMES_PER_SEARCH - 1) / 2}
    return f"<tool_call>{json.dumps({'name': 'seek_video_frames', 'arguments': arguments})}</tool_call>"


def make_question(folder: Path, lengths: Lengths, video: int = 0, number: int = 0) -> Question:
    path = folder / f"noise{video}.mp4"
    if not path.exists():
        size = (lengths.video_frames, *lengths.frame_size[::-1], 3)
        write_video(path, list(map(Image.fromarray, np.random.default_rng(video).integers(0, 256, size, np.uint8))))
    return Question(f"{video}/{number}", str(path), _words(12, f"question {video}/{number}"), answer=_WORDS[0])


def make_group(question: Question, protocol: Protocol, lengths: Lengths, shift: int = 0) -> list[Rollout]:
    """No two rollouts share a turn. `shift` moves every search on."""
    tokenizer, rng = make_tokenizer(), random.Random(question.id)
    clip = VideoLibrary(protocol.search).open(question.video)
    clip.embeddings  # noqa: B018  (a run's videos are indexed ahead of it)

    def turn(action: str, search: Search | None = None) -> Turn:
        room = lengths.turn_tokens - len(tokenizer.encode(f"<think></think>{action}")) - 1
        text = f"<think>{' '.join(rng.choices(_WORDS, k=room))}</think>{action}"
        return Turn(text, (*tokenizer.encode(text), tokenizer.eos_token_id), search)

    def searching(result: int) -> Turn:
        first = result * _FRAMES_PER_SEARCH % (lengths.video_frames - _FRAMES_PER_SEARCH + 1)
        frames = tuple(map(clip.frame, range(first, first + _FRAMES_PER_SEARCH)))
        return turn(_call(rng.choice(_WORDS), first), Search(frames=frames))

    overview = plan_overview(clip, protocol.overview, Tiling())
    rollouts = [Rollout(question, index, overview=overview) for index in range(lengths.group_size)]
    for place, (name, stage) in enumerate(protocol.stages.items()):
        for rollout in rollouts:
            result = shift + min(place, 1) * lengths.group_size + rollout.index % lengths.distinct_results
            answer = turn(f"<answer>{_WORDS[(rollout.index + place) % 2]}</answer>")  # right in half of them
            searches = [searching(result + it) for it in range(lengths.searches if stage.tools else 0)]
            rollout.stages[name] = StageRecord([*searches, answer], "answered")
    return rollouts
