"""From a checkpoint to its model, backbone and protocol."""

from pathlib import Path
from typing import Any

from transformers import AutoConfig, AutoModelForImageTextToText, AutoProcessor
from transformers.utils import cached_file

from reflect_r1.backbones.base import Backbone
from reflect_r1.backbones.qwen2_5_vl import Qwen25VL
from reflect_r1.backbones.smolvlm import SmolVLM
from reflect_r1.errors import UserError
from reflect_r1.protocol.loading import CHECKPOINT_FILE, load_protocol
from reflect_r1.protocol.stages import Protocol

BACKBONES: dict[str, type[Backbone]] = {family.model_type: family for family in (Qwen25VL, SmolVLM)}


def load_backbone(model: Any, processor: Any = None) -> Backbone:
    """The backbone for a model, or for the name of one."""
    name = model_name(model)
    try:
        config = AutoConfig.from_pretrained(name) if isinstance(model, str) else model.config
    except (OSError, ValueError) as error:
        raise UserError(f"Cannot load the model {name!r} from a folder or from the Hub: {error}") from error
    if config.model_type not in BACKBONES:
        raise UserError(f"{name} is a {config.model_type} model. The supported families are {', '.join(BACKBONES)}.")
    return BACKBONES[config.model_type](processor or AutoProcessor.from_pretrained(name), config)


def load_model(name: str, **kwargs: Any) -> Any:
    try:
        return AutoModelForImageTextToText.from_pretrained(name, **kwargs)
    except OSError as error:
        raise UserError(f"Cannot load the weights of {name!r}: {error}") from error


def model_name(model: Any) -> str:
    return model if isinstance(model, str) else model.config.name_or_path


def resolve_protocol(model: Any, override: str | Path | Protocol | None, default: str | None = None) -> Protocol:
    """The protocol that was asked for, or else the checkpoint's own, or else `default`."""
    name = model_name(model)
    source = override
    if source is None and name:
        source = cached_file(name, CHECKPOINT_FILE, _raise_exceptions_for_missing_entries=False)
    source = source or default
    if source is None:
        raise UserError(f"{name} stores no protocol. Name one with --protocol: paper, released or a YAML file.")
    return load_protocol(source)
