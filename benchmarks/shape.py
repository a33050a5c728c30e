"""Qwen2.5-VL and one group, at several sizes. The benchmark shape is an eighth of 7B's widths and of the lengths."""

import random
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from reflect_r1.demo.model import save_random_qwen, word_tokenizer
from reflect_r1.demo.world import write_video
from reflect_r1.protocol.frames import Frame, Overview, time_label
from reflect_r1.protocol.loading import load_protocol
from reflect_r1.protocol.questions import Question
from reflect_r1.protocol.records import Rollout, Search, StageRecord, Turn
from reflect_r1.protocol.stages import OverviewSettings, Prompts, Protocol


@dataclass(frozen=True)
class Lengths:
    """The defaults are an eighth of the paper's."""

    prompt_scale: int = 1
    turn_tokens: int = 19
    frame_size: tuple[int, int] = (224, 112)  # 32 tokens
    overview_frames: int = 92  # 46 pairs of 28 tokens: 1,288
    group_size: int = 8


def _text(layers: int, width: int, mlp: int, heads: int, kv_heads: int, vocabulary: int) -> dict[str, int]:
    sizes = {"num_hidden_layers": layers, "hidden_size": width, "intermediate_size": mlp, "vocab_size": vocabulary}
    return sizes | {"num_attention_heads": heads, "num_key_value_heads": kv_heads}


def _vision(layers: int, width: int, mlp: int, heads: int) -> dict[str, Any]:
    sizes = {"depth": layers, "hidden_size": width, "intermediate_size": mlp, "num_heads": heads}
    return sizes | {"fullatt_block_indexes": [*range(7, layers - 1, 8), layers - 1]}


EIGHTH = Lengths()
_PAPER = Lengths(prompt_scale=8, turn_tokens=152, frame_size=(448, 448), overview_frames=730)
_TINY = Lengths(turn_tokens=4, frame_size=(28, 28), overview_frames=2, group_size=3)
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
_OVERVIEW_SIZE = (196, 112)
_VIDEO_FRAMES = 128  # every search gets its own, which is the worst case
_WORDS = [f"w{number}" for number in range(1100)]


def _words(count: int, seed: str) -> str:
    return " ".join(random.Random(seed).choices(_WORDS, k=count))


def make_protocol(lengths: Lengths = EIGHTH) -> Protocol:
    """The paper's stages, with prompts cut to scale. At an eighth, intuition's comes to 1,350 tokens."""

    def words(count: int, seed: str) -> str:
        return _words(count * lengths.prompt_scale, seed)

    stages = {
        "intuition": {"system": words(25, "s1"), "user": "{overview}{question} " + words(10, "u1")},
        "verification": {"system": words(8, "s2"), "user": "{evidence}{question} " + words(4, "u2")},
        "arbitration": {"user": words(6, "u3") + " {verification.reply} " + words(8, "v3")},
    }
    overview = OverviewSettings(max_frames=lengths.overview_frames)
    prompts = Prompts.model_validate({"stages": stages})
    return load_protocol("paper").model_copy(update={"prompts": prompts, "overview": overview})


def make_tokenizer() -> Any:
    times = [time_label(index / 2) for index in range(_VIDEO_FRAMES)]
    return word_tokenizer([*_WORDS, *times, "system\nuser\nassistant\ntool "])


def save_model(folder: Path) -> int:
    """Returns the token that ends a turn."""
    tokenizer, (text, vision, _) = make_tokenizer(), SHAPES["eighth"]
    save_random_qwen(folder, tokenizer, text, vision)
    return tokenizer.eos_token_id


def make_group(folder: Path, end_token: int, lengths: Lengths = EIGHTH) -> list[Rollout]:
    """One search in intuition and one in arbitration. No two rollouts share a turn or a frame."""
    video, rng = str(folder / "noise.mp4"), np.random.default_rng(0)
    noise = rng.integers(0, 256, (_VIDEO_FRAMES, *lengths.frame_size[::-1], 3), np.uint8)
    write_video(Path(video), [Image.fromarray(picture) for picture in noise])
    question = Question("benchmark", video, _words(12, "question"), answer="yes")
    times = tuple(index * _VIDEO_FRAMES // lengths.overview_frames / 2 for index in range(lengths.overview_frames))
    overview = Overview(video, times, _OVERVIEW_SIZE, 0.0, _VIDEO_FRAMES / 2)
    unused = iter(rng.permutation(_VIDEO_FRAMES).reshape(-1, _FRAMES_PER_SEARCH))

    def turn(searches: bool = False) -> Turn:
        tokens = (*rng.integers(1, len(_WORDS), lengths.turn_tokens - 1).tolist(), end_token)
        frames = tuple(Frame(video, int(it) / 2, lengths.frame_size) for it in sorted(next(unused))) if searches else ()
        return Turn(_words(lengths.turn_tokens - 1, str(tokens)), tokens, Search(frames=frames) if frames else None)

    return [
        Rollout(
            question,
            index,
            overview=overview,
            stages={
                "intuition": StageRecord([turn(searches=True), turn()]),
                "verification": StageRecord([turn()]),
                "arbitration": StageRecord([turn(searches=True), turn()]),
            },
        )
        for index in range(lengths.group_size)
    ]
