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
from transformers.utils import ADAPTER_CONFIG_NAME, CONFIG_NAME
from xxhash import xxh3_128_hexdigest

from reflect_r1.backbones import families
from reflect_r1.backbones.adapters import optional_file, read_adapter, read_quantization
from reflect_r1.backbones.base import Backbone
from reflect_r1.errors import UserError
from reflect_r1.files import UNFINISHED_FILE, file_digest
from reflect_r1.protocol.loading import CHECKPOINT_FILE, ProtocolSource, load_protocol
from reflect_r1.protocol.stages import Protocol

_MODEL_FILES = ("*.safetensors", "*model*.bin", "*config.json", "tokenizer.json", "quantization.json")

for _family in pkgutil.iter_modules(families.__path__, f"{families.__name__}."):
    import_module(_family.name)


def load_backbone(model: Any, processor: Any = None) -> Backbone:
    """The backbone for a model, or for the name of one."""
    name = model_name(model)
    if isinstance(model, str) and (Path(name) / UNFINISHED_FILE).exists():
        raise UserError(f"{name} is not a whole model: its run stopped while it was being saved. Resume that run.")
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


def resolve_protocol(
    model: Any, override: ProtocolSource | None, default: str | None = None, on_hub: bool = True
) -> Protocol:
    """The protocol that was asked for, or else the checkpoint's own, or else `default`.

    A server's name for its model is not `on_hub`, and has a protocol only if it is a folder here.
    """
    name = model_name(model)

    def stored() -> str | None:
        local = Path(name).is_dir()
        path = optional_file(name, CHECKPOINT_FILE) if name and (on_hub or local) else None
        if path and not local:
            _refuse_other_code(name, path)
        return path

    source = override or stored() or default
    if source is None:
        raise UserError(f"{name} stores no protocol. Name one with --protocol: paper, released, direct or a YAML file.")
    return load_protocol(source, stored)


def _refuse_other_code(name: str, path: str) -> None:
    """A stranger's checkpoint may not choose what is imported and called here."""
    protocol, ours = load_protocol(path), list(map(load_protocol, ("paper", "random_frames")))
    named, *known = ({it.judge, *it.tools.values()} for it in (protocol, *ours))
    if others := named.difference(*known):
        raise UserError(f"The protocol of {name} would run {min(others)}. If you trust that, pass --protocol {path}")


def checkpoint_identity(name: str) -> str:
    """Changes when the model does: a Hub model's commit, or a digest of a folder's weights and settings."""
    adapter = read_adapter(name)
    folder = Path(str(optional_file(name, ADAPTER_CONFIG_NAME if adapter else CONFIG_NAME))).parent
    own = folder.name
    if Path(name).is_dir():
        files = sorted({file for pattern in _MODEL_FILES for file in folder.glob(pattern)})
        own = xxh3_128_hexdigest(" ".join(file_digest(file).hex() for file in files).encode())
    return f"{own}+{checkpoint_identity(adapter.base_model_name_or_path)}" if adapter else own
