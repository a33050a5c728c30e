"""The benchmark shape: Qwen2.5-VL at an eighth of the 7B model's widths, on an eighth of the paper's lengths."""

import random
from pathlib import Path

import numpy as np
from PIL import Image

from reflect_r1.demo.model import save_random_qwen, word_tokenizer
from reflect_r1.demo.world import write_video
from reflect_r1.protocol.frames import Frame, Overview, time_label
from reflect_r1.protocol.loading import load_protocol
from reflect_r1.protocol.questions import Question
from reflect_r1.protocol.records import Rollout, Search, StageRecord, Turn
from reflect_r1.protocol.stages import Prompts, Protocol

GROUP_SIZE = 8
TEXT = {
    "num_hidden_layers": 4,
    "hidden_size": 448,
    "intermediate_size": 2368,
    "num_attention_heads": 7,
    "num_key_value_heads": 1,
    "vocab_size": 2700,
}
VISION = {"depth": 4, "hidden_size": 160, "intermediate_size": 428, "num_heads": 2}
_TURN_TOKENS = 19
_FRAMES_PER_SEARCH = 8
_FRAME_SIZE = (224, 112)  # 32 tokens
_OVERVIEW_FRAMES, _OVERVIEW_SIZE = 92, (196, 112)  # 46 pairs of 28 tokens: 1,288
_VIDEO_FRAMES = 2 * GROUP_SIZE * _FRAMES_PER_SEARCH  # every search gets its own, which is the worst case
_WORDS = [f"w{number}" for number in range(1100)]


def _words(count: int, seed: str) -> str:
    return " ".join(random.Random(seed).choices(_WORDS, k=count))


def make_protocol() -> Protocol:
    """The paper's stages, with prompts cut to scale. Intuition's comes to 1,350 tokens."""
    stages = {
        "intuition": {"system": _words(25, "s1"), "user": "{overview}{question} " + _words(10, "u1")},
        "verification": {"system": _words(8, "s2"), "user": "{evidence}{question} " + _words(4, "u2")},
        "arbitration": {"user": _words(6, "u3") + " {verification.reply} " + _words(8, "v3")},
    }
    return load_protocol("paper").model_copy(update={"prompts": Prompts.model_validate({"stages": stages})})


def save_model(folder: Path) -> int:
    """Returns the token that ends a turn."""
    times = [time_label(index / 2) for index in range(_VIDEO_FRAMES)]
    tokenizer = word_tokenizer([*_WORDS, *times, "system\nuser\nassistant\ntool "])
    save_random_qwen(folder, tokenizer, TEXT, VISION)
    return tokenizer.eos_token_id


def make_group(folder: Path, end_token: int) -> list[Rollout]:
    """One search in intuition and one in arbitration. No two rollouts share a turn or a frame."""
    video, rng = str(folder / "noise.mp4"), np.random.default_rng(0)
    noise = rng.integers(0, 256, (_VIDEO_FRAMES, *_FRAME_SIZE[::-1], 3), np.uint8)
    write_video(Path(video), [Image.fromarray(picture) for picture in noise])
    question = Question("benchmark", video, _words(12, "question"), answer="yes")
    times = tuple(index * _VIDEO_FRAMES // _OVERVIEW_FRAMES / 2 for index in range(_OVERVIEW_FRAMES))
    overview = Overview(video, times, _OVERVIEW_SIZE, 0.0, _VIDEO_FRAMES / 2)
    unused = iter(rng.permutation(_VIDEO_FRAMES).reshape(-1, _FRAMES_PER_SEARCH))

    def turn(searches: bool = False) -> Turn:
        tokens = (*rng.integers(1, len(_WORDS), _TURN_TOKENS - 1).tolist(), end_token)
        frames = tuple(Frame(video, int(it) / 2, _FRAME_SIZE) for it in sorted(next(unused))) if searches else ()
        return Turn(_words(_TURN_TOKENS - 1, str(tokens)), tokens, Search(frames=frames) if frames else None)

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
        for index in range(GROUP_SIZE)
    ]
