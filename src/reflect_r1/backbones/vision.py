"""Vision features, with each distinct picture encoded once."""

from collections.abc import Sequence
from typing import Any

import torch
from transformers.integrations import is_deepspeed_zero3_enabled

from reflect_r1.backbones.base import Backbone
from reflect_r1.protocol.frames import Visual
from reflect_r1.video.embedding import weights_digest
from reflect_r1.video.store import FrameStore


class VisionEncoder:
    def __init__(self, backbone: Backbone, store: FrameStore) -> None:
        self.backbone, self.store = backbone, store
        self._frozen_weights: str | None = None

    def freeze(self, model: Any) -> None:
        """Stop training the vision tower, and keep its features on disk under a digest of its weights."""
        parameters = [it for module in self.backbone.vision_modules(model) for it in module.parameters()]
        for parameter in parameters:
            parameter.requires_grad_(False)
        # ZeRO-3 needs every rank to call the tower in every pass, whatever a cache holds.
        if not is_deepspeed_zero3_enabled():
            self._frozen_weights = weights_digest(parameters)

    def features(self, model: Any, visuals: Sequence[Visual]) -> list[torch.Tensor]:
        digests = [self.store.digest(visual) for visual in visuals]
        distinct = dict(zip(digests, visuals, strict=True))
        found = self._stored(distinct, model) if self._frozen_weights else {}
        if missing := [digest for digest in distinct if digest not in found]:
            with self._grad_mode(model):
                encoded = self.backbone.encode(model, [distinct[digest] for digest in missing], self.store)
            for digest, feature in zip(missing, encoded, strict=True):
                found[digest] = feature
                if self._frozen_weights:
                    self.store.cache.put(self._key(digest, model), features=feature.float().cpu().numpy())
        return [found[digest] for digest in digests]

    def idle_call(self, model: Any) -> torch.Tensor | float:
        """A zero that depends on the tower. Ranks must call the same modules, even in a pass with no pictures."""
        if self._frozen_weights or not torch.distributed.is_initialized():
            return 0.0
        with self._grad_mode(model):
            return self.backbone.encode_blank(model).sum() * 0.0

    def _learns(self, model: Any) -> bool:
        return any(it.requires_grad for module in self.backbone.vision_modules(model) for it in module.parameters())

    def _grad_mode(self, model: Any) -> torch.set_grad_enabled:
        # Checkpointing marks the tower's inputs as needing gradients, even when none of its weights do.
        return torch.set_grad_enabled(torch.is_grad_enabled() and self._learns(model))

    def _key(self, digest: str, model: Any) -> str:
        autocast = torch.is_autocast_enabled(model.device.type)
        return f"features/{self._frozen_weights}/{model.dtype}/{autocast}/{digest}"

    def _stored(self, digests: dict[str, Visual], model: Any) -> dict[str, torch.Tensor]:
        entries = {digest: self.store.cache.get(self._key(digest, model)) for digest in digests}
        return {
            digest: torch.tensor(entry["features"], device=model.device, dtype=model.dtype)
            for digest, entry in entries.items()
            if entry
        }
