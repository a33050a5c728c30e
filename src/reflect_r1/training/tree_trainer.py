"""What the SFT and SD-GRPO trainers share: a protocol, and a loss made of one or more tree passes."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor

from reflect_r1.backbones.attention import enable_tree, headless
from reflect_r1.backbones.loading import load_backbone, resolve_protocol
from reflect_r1.backbones.vision import VisionEncoder
from reflect_r1.protocol.loading import save_protocol
from reflect_r1.protocol.stages import Protocol
from reflect_r1.training.tree_pass import TreePass, empty_pass
from reflect_r1.video.library import VideoLibrary


class TreeTrainerMixin:
    """Goes before a TRL trainer among a class's bases."""

    accelerator: Any
    args: Any
    model: Any
    is_deepspeed_enabled: bool

    def _load_protocol(self, model: Any, processor: Any, protocol: str | Protocol | None, device: torch.device) -> None:
        """Call before TRL's constructor, so that a mistake shows before any weights are loaded."""
        self.backbone = load_backbone(model, processor)
        self.protocol = resolve_protocol(model, protocol, default="paper")
        self.library = VideoLibrary(self.protocol.search, device)

    def _set_up_tree(self) -> None:
        """Call after TRL's constructor."""
        self.vision = VisionEncoder(self.backbone, self.library.store)
        enable_tree(self.model)
        if self.args.freeze_vision_tower:
            self.vision.freeze(headless(self.model))

    def _equalize(self, passes: list[TreePass]) -> list[TreePass]:
        """Add empty passes until every rank has as many, since each pass runs collectives."""
        counts = self.accelerator.gather(torch.tensor([len(passes)], device=self.accelerator.device))
        return passes + [empty_pass(self.backbone) for _ in range(max(1, int(counts.max())) - len(passes))]

    def _sum_over_passes(self, model: Any, passes: list[TreePass], loss_of: Callable[[TreePass], Tensor]) -> Tensor:
        """The total loss. Every pass but the last is already backpropagated, so only one is in memory at a time."""
        total: Tensor | float = 0.0
        for tree_pass in passes[:-1]:
            with self._accumulating(model):
                loss = loss_of(tree_pass)
                if loss.requires_grad:
                    self.accelerator.backward(loss, **({"scale_wrt_gas": False} if self.is_deepspeed_enabled else {}))
            total += loss.detach()
        return total + loss_of(passes[-1])

    @contextmanager
    def _accumulating(self, model: Any) -> Iterator[None]:
        # With `sync_gradients` on, a backward pass under DeepSpeed also steps the optimizer.
        syncing, self.accelerator.sync_gradients = self.accelerator.sync_gradients, False
        try:
            with nullcontext() if self.is_deepspeed_enabled else self.accelerator.no_sync(model):
                yield
        finally:
            self.accelerator.sync_gradients = syncing

    def _send_telemetry(self) -> None:
        """TRL reports each run's model family and hardware to the Hub. We send nothing that was not asked for."""

    def _save(self, output_dir: str | None = None, state_dict: Any = None) -> None:
        if self.args.should_save:
            save_protocol(self.protocol, output_dir or self.args.output_dir)
        super()._save(output_dir, state_dict)  # type: ignore[misc]
