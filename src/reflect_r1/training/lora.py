"""LoRA and QLoRA: where a new adapter goes, and handing one on from phase to phase."""

import copy
import os
import shutil
from pathlib import Path
from typing import Any

from peft import PeftModel

from reflect_r1.backbones.adapters import QUANTIZATION_FILE, read_adapter, read_quantization
from reflect_r1.backbones.base import Backbone
from reflect_r1.backbones.loading import load_model
from reflect_r1.errors import UserError


def plan_adapter(
    model: Any, backbone: Backbone, args: Any, peft_config: Any, quantization_config: Any
) -> tuple[Any, Any]:
    """The peft and bitsandbytes configs to load the model with. An adapter that it already has is continued."""
    tower = rf"(.*\.)?({'|'.join(backbone.vision_names)})(\..*)?"
    stored = read_adapter(model) if isinstance(model, str) else None
    if stored:
        if peft_config and (peft_config.r, peft_config.lora_alpha) != (stored.r, stored.lora_alpha):
            raise UserError(
                f"{model} is an adapter with lora_r {stored.r} and lora_alpha {stored.lora_alpha}. Leave out `use_peft`"
                " to go on training it, or run `reflect-r1 merge` on it to start another."
            )
        peft_config, quantization_config = None, quantization_config or read_quantization(model)
    elif peft_config:
        peft_config = copy.copy(peft_config)
        if args.freeze_vision_tower or not peft_config.target_modules:
            peft_config.exclude_modules = peft_config.exclude_modules or tower
        peft_config.target_modules = peft_config.target_modules or "all-linear"

    if quantization_config:
        if not (stored or peft_config):
            raise UserError("Quantised weights cannot be trained. Add `use_peft: true` to train an adapter on them.")
        if args.deepspeed_plugin and args.deepspeed_plugin.zero_stage == 3:
            raise UserError("ZeRO-3 cannot shard quantised weights. Launch QLoRA with single_gpu.yaml or ddp.yaml.")
        quantization_config = copy.copy(quantization_config)
        # The fused head reads its weights directly, and the tower is small.
        quantization_config.llm_int8_skip_modules = quantization_config.llm_int8_skip_modules or [tower, "lm_head"]
    return peft_config, quantization_config


def model_arguments(model: Any, args: Any, peft_config: Any, quantization_config: Any) -> dict[str, Any]:
    """What a TRL trainer needs of the model. Given a trained adapter, TRL keeps a frozen copy as the KL reference."""
    if not isinstance(model, str):
        return {"model": model, "peft_config": peft_config, "quantization_config": quantization_config}
    if peft_config and os.path.isdir(model):
        model = os.path.abspath(model)  # the adapter records it, and may be opened from another folder
    if quantization_config or read_adapter(model):
        options = {"dtype": "float32", **(args.model_init_kwargs or {}), "quantization_config": quantization_config}
        model = load_model(model, args.device if quantization_config else None, trainable=True, **options)
        args.model_init_kwargs = None  # or TRL would warn that they are not used
    return {"model": model, "peft_config": peft_config}


def widen_adapter(model: Any) -> None:
    """Undo TRL's cast of a QLoRA adapter to bfloat16, in which most of RL's small updates round to nothing."""
    if getattr(model, "is_quantized", False):
        for parameter in model.parameters():
            if parameter.requires_grad:
                parameter.data = parameter.data.float()


def finish_adapter(model: Any, folder: Path) -> None:
    """Complete a folder that peft has written."""
    if isinstance(model, PeftModel):
        shutil.rmtree(folder / "ref", ignore_errors=True)  # the KL reference is the checkpoint that the run began from
        if quantization := getattr(model.config, "quantization_config", None):
            quantization.to_json_file(folder / QUANTIZATION_FILE)
