"""The cold start: supervised fine-tuning on traces of all stages."""

import copy
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from accelerate.utils import gather_object
from torch import Tensor
from trl import SFTTrainer

from reflect_r1.protocol.stages import Protocol
from reflect_r1.training.config import ReflectSFTConfig
from reflect_r1.training.data import QuestionSource
from reflect_r1.training.run_inputs import read_inputs
from reflect_r1.training.trace_collator import TraceCollator
from reflect_r1.training.tree_pass import TreePass
from reflect_r1.training.tree_trainer import TreeTrainerMixin


class ReflectSFTTrainer(TreeTrainerMixin, SFTTrainer):
    """TRL's loss on each stage's own replies, from one tree pass over the batch.

    Args:
        model: A model, or its folder or Hub id.
        args: The settings.
        train_dataset: A file of traces, ours or the authors', or several.
        eval_dataset: A question file, or rows with its columns. Overrides `args.eval_dataset`.
        protocol: Overrides `args.protocol`.
        kwargs: Passed on to `SFTTrainer`.
    """

    loss_is_scaled_for_ga = True  # it is divided by the labels of the whole update

    def __init__(
        self,
        model: Any,
        args: ReflectSFTConfig,
        train_dataset: str | Path | Sequence[str | Path],
        eval_dataset: QuestionSource | None = None,
        processing_class: Any = None,
        protocol: Protocol | None = None,
        peft_config: Any = None,
        quantization_config: Any = None,
        **kwargs: Any,
    ) -> None:
        inputs = read_inputs(
            model, args, train_dataset, eval_dataset, processing_class, protocol, peft_config, quantization_config
        )
        arguments = self._take_inputs(model, copy.copy(args), inputs)
        collator = TraceCollator(
            self.protocol, self.backbone, self.library, args.max_tree_tokens, args.max_length, args.video_root
        )
        super().__init__(**arguments, data_collator=collator, **kwargs)
        self._set_up_tree()

    def _get_num_items_in_batch(self, batch_samples: list[dict[str, Any]], device: torch.device) -> Tensor:
        labels = sum(len(tree_pass.labels) for batch in batch_samples for tree_pass in batch["passes"])
        count = torch.tensor(labels, device=device)
        return self.accelerator.reduce(count, "sum") if self.args.average_tokens_across_devices else count

    def compute_loss(
        self, model: Any, inputs: dict[str, Any], return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Tensor:
        device = self.accelerator.device
        if num_items_in_batch is None:
            num_items_in_batch = self._get_num_items_in_batch([inputs], device)

        def loss_of(tree_pass: TreePass) -> Tensor:
            model_inputs = tree_pass.model_inputs(self.vision, device, self.args.tree_attention)
            return SFTTrainer.compute_loss(self, model, model_inputs, num_items_in_batch=num_items_in_batch)

        passes = self._equalize(inputs["passes"])
        counts = torch.tensor([inputs["traces"], len(inputs["faults"]), inputs["too_long"]], device=device)
        traces, failed, too_long = self.accelerator.reduce(counts, "sum").tolist()
        self.health.note_questions([*[None] * (traces - failed), *(gather_object(inputs["faults"]) if failed else ())])
        self._metrics["train"]["failed"].append(failed / traces)
        self._metrics["train"]["too_long"].append(too_long / traces)
        return self._sum_over_passes(model, passes, loss_of)
