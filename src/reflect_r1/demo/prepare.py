"""Make the demo's videos, questions, traces and untrained model."""

from pathlib import Path

from reflect_r1.demo.model import save_random_qwen, word_tokenizer
from reflect_r1.demo.teacher import DemoTeacher
from reflect_r1.demo.world import make_split
from reflect_r1.protocol.conversation import conversation
from reflect_r1.protocol.stages import Protocol
from reflect_r1.readers.questions import read_questions
from reflect_r1.synthesis.filtering import Rule
from reflect_r1.synthesis.synthesize import synthesize
from reflect_r1.viewer.rollouts import load_rollouts

_TEXT = {
    "hidden_size": 96,
    "intermediate_size": 256,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "num_key_value_heads": 4,
    "initializer_range": 0.06,
}
_VISION = {"depth": 1, "hidden_size": 64, "intermediate_size": 128, "num_heads": 2, "initializer_range": 0.06}
_CHAT_WORDS = "system\nYou are a helpful assistant.\nuser\nassistant\ntool\n"


def prepare(folder: Path, protocol: Protocol, videos: dict[str, int], seed: int) -> None:
    """`videos` gives the size of each split. The teacher writes traces for the one called "sft"."""
    files = {split: make_split(folder / "data", split, count, seed) for split, count in videos.items()}
    traces = folder / "data" / "traces.jsonl"
    synthesize(read_questions(files["sft"]), protocol, DemoTeacher(protocol, seed), traces, Rule(keep_wrong=True))

    texts = {
        part
        for trace in load_rollouts(traces)
        for stage in protocol.stages
        for message in conversation(protocol, trace, stage)
        for part in message.parts
        if isinstance(part, str)
    }
    save_random_qwen(folder / "untrained", word_tokenizer([_CHAT_WORDS, *texts]), _TEXT, _VISION, seed)
