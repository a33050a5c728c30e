"""From a checkpoint, whole or an adapter, to its model, backbone and protocol."""

import pkgutil
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
from peft import PeftModel
from safetensors import SafetensorError
from transformers import AutoConfig, AutoModelForImageTextToText, AutoProcessor
from transformers.integrations import is_deepspeed_zero3_enabled
from transformers.utils import ADAPTER_CONFIG_NAME

from reflect_r1.backbones import families
from reflect_r1.backbones.adapters import optional_file, read_adapter, read_quantization
from reflect_r1.backbones.base import Backbone
from reflect_r1.errors import UserError
from reflect_r1.protocol.loading import CHECKPOINT_FILE, load_protocol
from reflect_r1.protocol.stages import Protocol

for _family in pkgutil.iter_modules(families.__path__, f"{families.__name__}."):
    import_module(_family.name)


def load_backbone(model: Any, processor: Any = None) -> Backbone:
    """The backbone for a model, or for the name of one."""
    name = model_name(model)
    origin = ""
    try:
        if isinstance(model, str) and (adapter := read_adapter(name)):
            name, origin = adapter.base_model_name_or_path, f", the base in {name}/{ADAPTER_CONFIG_NAME},"
        config = AutoConfig.from_pretrained(name) if isinstance(model, str) else model.config
        family = Backbone.families.get(config.model_type)
        processor = processor or (family and AutoProcessor.from_pretrained(name))
    except (OSError, ValueError) as error:
        raise UserError(f"Cannot load the model {name!r}{origin} from a folder or from the Hub: {error}") from error
    if family is None:
        supported = ", ".join(sorted(Backbone.families))
        raise UserError(f"{name} is a {config.model_type} model. The supported families are {supported}.")
    return family(processor, config)


def load_model(name: str, device: torch.device | None = None, trainable: bool = False, **kwargs: Any) -> Any:
    """An adapter comes on its base model, which is quantised as it was in training. `trainable` is for adapters."""
    try:
        if adapter := read_adapter(name):
            kwargs["quantization_config"] = kwargs.get("quantization_config") or read_quantization(name)
            base = load_model(adapter.base_model_name_or_path, device, **kwargs)
            widen = not is_deepspeed_zero3_enabled()  # ZeRO-3 gathers parameters of one type only
            return PeftModel.from_pretrained(
                base, name, is_trainable=trainable, autocast_adapter_dtype=widen, torch_device="cpu"
            )
        if device:
            kwargs["device_map"] = {"": device}
        return _keep_4bit_layout(AutoModelForImageTextToText.from_pretrained(name, **kwargs))
    except (OSError, SafetensorError) as error:
        raise UserError(f"Cannot load the weights of {name!r}: {error}") from error


def _keep_4bit_layout(model: Any) -> Any:
    """On some CPUs, generating makes bitsandbytes repack weights into a layout that it cannot train or merge."""
    for module in model.modules():
        if hasattr(module, "support_avx512bf16_for_cpu"):
            module.support_avx512bf16_for_cpu = False
    return model


def model_name(model: Any) -> str:
    return model if isinstance(model, str) else model.config.name_or_path


def resolve_protocol(model: Any, override: str | Path | Protocol | None, default: str | None = None) -> Protocol:
    """The protocol that was asked for, or else the checkpoint's own, or else `default`."""
    name = model_name(model)
    source = override
    if source is None and name:
        source = optional_file(name, CHECKPOINT_FILE)
    source = source or default
    if source is None:
        raise UserError(f"{name} stores no protocol. Name one with --protocol: paper, released or a YAML file.")
    return load_protocol(source)
