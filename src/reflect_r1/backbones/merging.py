"""Fold an adapter into its base model."""

from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from peft import PeftModel

from reflect_r1.backbones.adapters import optional_file, read_adapter, read_quantization
from reflect_r1.backbones.loading import load_backbone, load_model
from reflect_r1.errors import UserError
from reflect_r1.protocol.loading import CHECKPOINT_FILE, load_protocol, save_protocol


def merge_adapter(name: str, output_dir: Path, dtype: str = "float32") -> None:
    """Write a whole model that computes what the adapter did. After QLoRA, that is on the dequantised weights."""
    if output_dir.exists() and (output_dir.is_file() or any(output_dir.iterdir())):
        raise UserError(f"{output_dir} exists and is not an empty folder. Choose another place.")
    backbone = load_backbone(name)
    if not (adapter := read_adapter(name)):
        raise UserError(f"{name} is a whole model already, with no adapter to merge.")
    quantization = read_quantization(name)
    base = load_model(
        adapter.base_model_name_or_path, torch.device("cpu"), dtype=dtype, quantization_config=quantization
    )
    if quantization:
        base = base.dequantize()  # or peft would round the sum to 4 bits again, and lose most of the adapter
    merged = PeftModel.from_pretrained(base, name, torch_device="cpu").merge_and_unload()

    output_dir.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=output_dir.parent) as scratch:
        partial = Path(scratch) / "model"
        merged.save_pretrained(partial)
        backbone.processor.save_pretrained(partial)
        if protocol := optional_file(name, CHECKPOINT_FILE):
            save_protocol(load_protocol(protocol), partial)
        partial.replace(output_dir)
