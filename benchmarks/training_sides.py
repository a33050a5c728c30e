"""What the training benchmarks share: the same settings, weights and update on both sides."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from time import perf_counter
from typing import Any

import plain_recipe
import torch
from rounds import Round, Settings, agreement
from scripted import OurEngine, Script
from torch import Tensor
from transformers import TrainerCallback

from reflect_r1 import SDGRPOTrainer
from reflect_r1.backbones.loading import load_model
from reflect_r1.protocol.questions import Question
from reflect_r1.protocol.records import Rollout


def trainer_arguments(settings: Settings) -> dict[str, Any]:
    return {
        **{"output_dir": str(settings.folder / "run"), "use_cpu": True, "bf16": False, "report_to": "none"},
        **{"max_steps": 1, "learning_rate": 1e-6, "lr_scheduler_type": "constant", "save_strategy": "no"},
        **{"activation_checkpointing": settings.checkpointing, "disable_tqdm": True},
    }


def as_rows(questions: Iterable[Question]) -> list[dict[str, Any]]:
    return [{**vars(it), "options": list(it.options) or None, "tags": None} for it in questions]


class ScriptedTrainer(SDGRPOTrainer):
    script: Script

    def _make_engine(self, model: Any, sampling: Any) -> OurEngine:
        return OurEngine(model, self.vision, sampling, self.script)

    def rounds(self, groups: list[list[Rollout]], plain: Callable[[int], Any], plain_model: Any) -> Iterator[Round]:
        """A step on each group, against `plain` of that group's row in the dataset."""
        stepper = Stepper(self)

        def ours(row: int) -> dict[str, Any]:
            self.script = Script(groups[row])
            return stepper(row) | {"logits": self.script.logits}

        for row in range(len(groups)):
            start_alike(self.model, plain_model)
            yield Round(partial(plain, row), partial(ours, row), agreement)


class Stepper(TrainerCallback):
    """Has a trainer take one step through `train`, and notes the gradient that it applied."""

    def __init__(self, trainer: Any) -> None:
        self.trainer, self._dataset = trainer, trainer.train_dataset
        trainer.add_callback(self)

    def __call__(self, *rows: int) -> dict[str, Any]:
        self.trainer.train_dataset, self._result = self._dataset.select(rows), {}
        self.trainer.train()
        return self._result

    def on_train_begin(self, *args: Any, **kwargs: Any) -> None:
        self._result["started"] = perf_counter()

    def on_pre_optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        self._result["gradient"] = plain_recipe.gradient(self.trainer.model)


class PlainPolicy:
    """The stock model, with the trainer's frozen parts, checkpointing, clipping and optimizer."""

    def __init__(self, name: str, trainer: Any) -> None:
        self.model, self._args = load_model(name, dtype=torch.float32).train(), trainer.args
        for theirs, ours in zip(self.model.parameters(), trainer.model.parameters(), strict=True):
            theirs.requires_grad_(ours.requires_grad)
        if trainer.args.activation_checkpointing:
            self.model.activation_checkpointing_enable({"use_reentrant": False})
        optimizer, options = trainer.get_optimizer_cls_and_kwargs(trainer.args)
        self._optimizer = optimizer([it for it in self.model.parameters() if it.requires_grad], **options)

    def step(self, backward: Callable[[], Any]) -> Tensor:
        self.model.train()
        backward()
        torch.nn.utils.clip_grad_norm_(self.model.parameters(), self._args.max_grad_norm)
        self._optimizer.step()
        return plain_recipe.take_gradient(self.model)


@torch.no_grad()
def start_alike(ours: Any, theirs: Any) -> None:
    """Give both the same weights, a little off the reference's, so that the KL term has a gradient to check."""
    for our, their in zip(ours.parameters(), theirs.parameters(), strict=True):
        their.copy_(our.mul_(1 + 1e-2 * torch.randn_like(our)) if our.requires_grad else our)
