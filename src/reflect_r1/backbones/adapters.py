"""What a LoRA checkpoint says about the model under it."""

import json
from typing import Any

from peft import PeftConfig
from transformers import BitsAndBytesConfig
from transformers.utils import ADAPTER_CONFIG_NAME, cached_file

from reflect_r1.files import open_text

# A QLoRA adapter is right only on the rounded weights that it was trained on, and peft does not record them.
QUANTIZATION_FILE = "quantization.json"


def optional_file(name: str, file: str) -> str | None:
    """The path of a checkpoint's file, from a folder or the Hub, if it has one."""
    return cached_file(name, file, _raise_exceptions_for_missing_entries=False)


def read_adapter(name: str) -> Any:
    """The peft config of a checkpoint, or None if it is a whole model."""
    return PeftConfig.from_pretrained(name) if optional_file(name, ADAPTER_CONFIG_NAME) else None


def read_quantization(name: str) -> Any:
    path = optional_file(name, QUANTIZATION_FILE)
    if path is None:
        return None
    with open_text(path) as file:
        return BitsAndBytesConfig.from_dict(json.load(file))
