"""A small Qwen2.5-VL with random weights, and a tokenizer whose tokens are whole words."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers
from transformers import (
    PreTrainedTokenizerFast,
    Qwen2_5_VLConfig,
    Qwen2_5_VLForConditionalGeneration,
    Qwen2_5_VLProcessor,
    Qwen2VLImageProcessor,
    Qwen2VLVideoProcessor,
)

from reflect_r1.protocol.answers import ABSTENTION

QWEN_SPECIAL_TOKENS = [
    *("<|endoftext|>", "<|im_start|>", "<|im_end|>"),
    *("<|vision_start|>", "<|vision_end|>", "<|image_pad|>", "<|video_pad|>"),
]
QWEN_PICTURE_SIZES = {"shortest_edge": 4 * 28**2, "longest_edge": 16_384 * 28**2}  # in pixels of area
_WORD = "|".join(
    [
        r"</?\w+>",
        r'\{"name".*?"query": "|"?, "\w+": |\}\}',  # the fixed stretches of a tool call: short turns are quick
        r" ?[A-Z]\. \w+",  # an option with its letter: a model this small takes far longer to pair two tokens
        rf" ?{ABSTENTION}",
        r"\d+\.\ds",
        r" ?\w+|[\s\S]",
    ]
)
_UNKNOWN = "<unk>"


def word_tokenizer(texts: Iterable[str]) -> PreTrainedTokenizerFast:
    """Its vocabulary is the words of `texts`, each with and without a leading space."""
    splitter = pre_tokenizers.Split(Regex(_WORD), "isolated")
    found = {word for text in set(texts) for word, _ in splitter.pre_tokenize_str(text)}
    words = sorted(found | {word.removeprefix(" ") for word in found if word != " "} | {f" {word}" for word in found})
    vocabulary = {word: index for index, word in enumerate([_UNKNOWN, *words])}
    tokenizer = Tokenizer(models.WordLevel(vocabulary, _UNKNOWN))
    tokenizer.pre_tokenizer, tokenizer.decoder = splitter, decoders.Fuse()
    tokenizer.add_special_tokens(QWEN_SPECIAL_TOKENS)
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="<|im_end|>", pad_token="<|endoftext|>")


def save_random_qwen(folder: Path, tokenizer: Any, text: dict[str, Any], vision: dict[str, Any], seed: int = 0) -> None:
    """Write a checkpoint with these sizes, which loads as any other Qwen2.5-VL does."""
    torch.manual_seed(seed)
    Qwen2_5_VLForConditionalGeneration(qwen_config(tokenizer, text, vision)).save_pretrained(folder)
    qwen_processor(tokenizer).save_pretrained(folder)


def qwen_processor(tokenizer: Any) -> Any:
    return Qwen2_5_VLProcessor(Qwen2VLImageProcessor(size=QWEN_PICTURE_SIZES), tokenizer, Qwen2VLVideoProcessor())


def qwen_config(tokenizer: Any, text: dict[str, Any], vision: dict[str, Any]) -> Any:
    vision = {"fullatt_block_indexes": [vision["depth"] - 1], "tokens_per_second": 2, **vision}
    return Qwen2_5_VLConfig(**qwen_settings(tokenizer, text, vision))


def qwen_settings(tokenizer: Any, text: dict[str, Any], vision: dict[str, Any]) -> dict[str, Any]:
    """The arguments of a Qwen-VL config with these sizes and this tokenizer."""
    token = tokenizer.convert_tokens_to_ids
    frequencies = text["hidden_size"] // text["num_attention_heads"] // 2
    spatial = frequencies * 3 // 8  # the real models' split between time, rows and columns
    rope = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [frequencies - 2 * spatial, spatial, spatial]}
    return {
        "text_config": {
            "vocab_size": len(tokenizer),
            "rope_parameters": rope,
            "bos_token_id": None,
            "eos_token_id": tokenizer.eos_token_id,
            "pad_token_id": tokenizer.pad_token_id,
            **text,
        },
        "vision_config": {"out_hidden_size": text["hidden_size"], **vision},
        "image_token_id": token("<|image_pad|>"),
        "video_token_id": token("<|video_pad|>"),
        "vision_start_token_id": token("<|vision_start|>"),
        "vision_end_token_id": token("<|vision_end|>"),
    }
