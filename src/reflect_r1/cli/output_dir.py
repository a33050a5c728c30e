"""What a training run would replace in its output folder."""

import shutil
from pathlib import Path

from reflect_r1.backbones.adapters import QUANTIZATION_FILE, read_adapter
from reflect_r1.errors import UserError
from reflect_r1.training.checkpoints import checkpoints_in, is_unfinished
from reflect_r1.training.rollout_log import ROLLOUTS_FILE

_RESULTS = (
    *("config.json", "model*.safetensors", "model.safetensors.index.json", "trainer_state.json"),
    *("adapter_config.json", "adapter_model.safetensors", QUANTIZATION_FILE, ROLLOUTS_FILE),
)


def refuse_own_start(model: str, output_dir: Path) -> None:
    """The model that a run starts from is its KL reference, or an adapter's base, and is read again on resuming."""
    adapter = read_adapter(model)
    for start in (model, *([adapter.base_model_name_or_path] if adapter else [])):
        if Path(start).resolve() in (it.resolve() for it in (output_dir, *checkpoints_in(output_dir).values())):
            raise UserError(
                f"The run would overwrite {start}, which it starts from. Choose another `output_dir`; to go on with "
                "a run, keep its `model_name_or_path` and pass --resume_from_checkpoint."
            )


def earlier_results(output_dir: Path, resuming: bool, checkpoint: Path | None) -> list[Path]:
    """Left in place, these would be mixed up with the new run's."""
    checkpoints = checkpoints_in(output_dir)
    if resuming and (checkpoint is None or checkpoint.parent.resolve() == output_dir.resolve()):
        step = next((step for step, it in checkpoints.items() if checkpoint and it.name == checkpoint.name), 0)
        return [folder for later, folder in checkpoints.items() if later > step and not is_unfinished(folder)]
    return [*(file for pattern in _RESULTS for file in output_dir.glob(pattern)), *checkpoints.values()]


def remove(paths: list[Path]) -> None:
    for path in paths:
        shutil.rmtree(path) if path.is_dir() else path.unlink()
