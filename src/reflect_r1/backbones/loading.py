"""From a checkpoint, whole or an adapter, to its model, backbone and protocol."""

import pkgutil
from importlib import import_module
from pathlib import Path
from typing import Any

from transformers import AutoConfig, AutoModelForImageTextToText, AutoProcessor
from transformers.utils import cached_file

from reflect_r1.backbones import families
from reflect_r1.backbones.base import Backbone
from reflect_r1.errors import UserError
from reflect_r1.protocol.loading import CHECKPOINT_FILE, load_protocol
from reflect_r1.protocol.stages import Protocol

for _family in pkgutil.iter_modules(families.__path__, f"{families.__name__}."):
    import_module(_family.name)


def load_backbone(model: Any, processor: Any = None) -> Backbone:
    """The backbone for a model, or for the name of one."""
    name = model_name(model)
    try:
        config = AutoConfig.from_pretrained(name) if isinstance(model, str) else model.config
    except (OSError, ValueError) as error:
        raise UserError(f"Cannot load the model {name!r} from a folder or from the Hub: {error}") from error
    if config.model_type not in Backbone.families:
        supported = ", ".join(sorted(Backbone.families))
        raise UserError(f"{name} is a {config.model_type} model. The supported families are {supported}.")
    return Backbone.families[config.model_type](processor or AutoProcessor.from_pretrained(name), config)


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
