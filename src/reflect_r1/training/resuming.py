"""Saving and resuming such that a broken run ends with the weights of an unbroken one."""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from peft import PeftModel
from transformers import TrainerCallback
from transformers.trainer import TRAINER_STATE_NAME
from transformers.trainer_utils import rotate_checkpoints

from reflect_r1.backbones.loading import load_model
from reflect_r1.errors import UserError
from reflect_r1.files import UNFINISHED_FILE
from reflect_r1.training.checkpoints import (
    begin_checkpoint,
    checkpoints_in,
    find_checkpoint,
    is_unfinished,
    read_manifest,
    saving_to,
    seal_checkpoint,
    wants_resume,
)


class ResumingMixin:
    """Goes before a Trainer among a class's bases."""

    accelerator: Any
    args: Any
    is_deepspeed_enabled: bool
    model: Any
    state: Any

    def _run_settings(self) -> dict[str, Any]:
        """What a checkpoint may be resumed under."""
        names = ("world_size", "per_device_train_batch_size", "gradient_accumulation_steps", "seed", "data_seed")
        return {name: getattr(self.args, name) for name in (*names, "learning_rate", "save_only_model")}

    def _progress(self) -> dict[str, int]:
        return {}

    def _restore_progress(self, progress: dict[str, int]) -> None:
        """`progress` is empty if the run was stopped before its first checkpoint."""

    def train(self, resume_from_checkpoint: str | Path | bool | None = None, **kwargs: Any) -> Any:
        output_dir = Path(self.args.output_dir)
        checkpoint = find_checkpoint(resume_from_checkpoint, output_dir)
        if wants_resume(resume_from_checkpoint):
            progress = self.check_resumable(checkpoint) if checkpoint else {}
            self.accelerator.wait_for_everyone()  # until all have looked at the folder
            self._restore_progress(progress)
            if self.args.should_save:
                for folder in filter(is_unfinished, checkpoints_in(output_dir).values()):
                    shutil.rmtree(folder)
        return super().train(checkpoint and str(checkpoint), **kwargs)  # type: ignore[misc]

    def check_resumable(self, checkpoint: Path) -> dict[str, int]:
        """Returns the checkpoint's progress."""
        manifest = read_manifest(checkpoint)
        if manifest.settings["save_only_model"]:
            raise UserError(f"{checkpoint} was saved with `save_only_model`, so it has no optimizer to resume.")
        for name, value in self._run_settings().items():
            if (saved := manifest.settings.get(name, value)) != value:
                change = "has changed" if isinstance(value, dict) else f"was {saved}, and is now {value}"
                raise UserError(
                    f"Cannot resume from {checkpoint}: `{name}` {change}. Put it back, or start a new run with the "
                    "checkpoint as `model_name_or_path`."
                )
        return manifest.progress

    def _load_from_checkpoint(self, checkpoint: str, model: Any = None) -> None:
        if isinstance(self.model, PeftModel):
            super()._load_from_checkpoint(checkpoint, model)  # type: ignore[misc]
        else:
            # Qwen2.5-VL is saved under other names than it has in memory. The Trainer would warn, and load nothing.
            self.model.load_state_dict(load_model(checkpoint, dtype=self.model.dtype).state_dict())

    def _load_best_model(self) -> None:
        if self.is_deepspeed_enabled:
            super()._load_best_model()  # type: ignore[misc]
        else:
            self._load_from_checkpoint(self.state.best_model_checkpoint)

    def _run_epoch(self, *args: Any, **kwargs: Any) -> None:
        # The Trainer does this only after skipping batches, when on several ranks it no longer reaches TRL's sampler.
        kwargs["train_dataloader"].set_epoch(kwargs["epoch"])
        # Resumed from its last step, the Trainer would take one more.
        if self.state.global_step < self.state.max_steps:
            super()._run_epoch(*args, **kwargs)  # type: ignore[misc]

    def _save_checkpoint(self, model: Any, trial: Any) -> None:
        args, run = self.args, self._get_output_dir(trial)  # type: ignore[attr-defined]
        folder = Path(run) / f"checkpoint-{self.state.global_step}"
        if args.should_save:
            begin_checkpoint(folder)
        self.accelerator.wait_for_everyone()
        # The Trainer would delete older checkpoints while other ranks are still writing this one.
        limit, args.save_total_limit = args.save_total_limit, None
        try:
            with saving_to(folder):
                super()._save_checkpoint(model, trial)  # type: ignore[misc]
        finally:
            args.save_total_limit = limit
        self.accelerator.wait_for_everyone()
        if args.should_save:
            seal_checkpoint(folder, self._run_settings(), self._progress())
            rotate_checkpoints(run, limit, self.state.best_model_checkpoint, use_mtime=True)

    def save_model(self, output_dir: str | None = None, _internal_call: bool = False) -> None:
        """A checkpoint, which is an internal call, has a mark of its own for longer."""
        folder = Path(output_dir or self.args.output_dir)
        marks = self.args.should_save and not _internal_call
        with saving_to(folder):
            if marks:
                folder.mkdir(parents=True, exist_ok=True)
                (folder / UNFINISHED_FILE).touch()
            super().save_model(output_dir, _internal_call=True)  # type: ignore[misc]
        if marks:
            (folder / UNFINISHED_FILE).unlink()
        if self.args.push_to_hub and not _internal_call:
            self.push_to_hub("Model save", revision=self.args.hub_revision)  # type: ignore[attr-defined]

    def save_state(self) -> None:
        if self.accelerator.is_main_process:
            path = Path(self.args.output_dir) / TRAINER_STATE_NAME
            self.state.save_to_json(partial := f"{path}.partial")
            Path(partial).replace(path)


class SaveBetweenGenerations(TrainerCallback):
    """Put off a checkpoint until the rollouts in hand are used up, since later weights cannot sample them again."""

    def __init__(self, used_up: Callable[[], bool]) -> None:
        self._used_up, self._due = used_up, False

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        due = self._due or control.should_save
        control.should_save = due and (self._used_up() or control.should_training_stop)
        self._due = due and not control.should_save
