"""Generation with a transformers model, on a prefix cache that lasts for one batch of rollouts."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from transformers import LogitsProcessorList, MinPLogitsWarper, TopKLogitsWarper, TopPLogitsWarper

from reflect_r1.backbones.attention import enable_tree
from reflect_r1.backbones.vision import VisionEncoder
from reflect_r1.rollout.engine import Engine, Reply, TurnRequest
from reflect_r1.rollout.prefix_cache import PrefixCache


@dataclass(frozen=True)
class Sampling:
    """A temperature of 0 takes the likeliest token. The checkpoint's own generation settings play no part."""

    temperature: float = 0.0
    top_k: int = 0
    top_p: float = 1.0
    min_p: float | None = None
    seed: int = 0


class TransformersEngine(Engine):
    def __init__(self, model: Any, vision: VisionEncoder, sampling: Sampling | None = None) -> None:
        enable_tree(model)
        self.model, self.vision, self.backbone = model, vision, vision.backbone
        self.tiling = self.backbone.tiling
        self.sampling = sampling = sampling or Sampling()
        self._cache = PrefixCache(model, vision)
        self._generator = torch.Generator(model.device).manual_seed(sampling.seed)
        self._vocabulary = len(self.backbone.tokenizer)
        self._filters = LogitsProcessorList(
            ([TopKLogitsWarper(sampling.top_k)] if sampling.top_k else [])
            + ([TopPLogitsWarper(sampling.top_p)] if sampling.top_p < 1 else [])
            + ([MinPLogitsWarper(sampling.min_p)] if sampling.min_p else [])
        )

    def forget(self) -> None:
        self._cache = PrefixCache(self.model, self.vision)

    @torch.no_grad()
    def generate(self, requests: Sequence[TurnRequest]) -> list[Reply]:
        backbone = self.backbone
        prompts = [backbone.prompt(request.messages) for request in requests]
        limits = [
            min(request.max_tokens, backbone.max_tokens - sum(map(backbone.width, prompt)))
            for request, prompt in zip(requests, prompts, strict=True)
        ]
        # A prompt that fills the context is not cut: it gets an empty reply, which ends its stage.
        fitting = [place for place, limit in enumerate(limits) if limit > 0]
        replies: list[list[int]] = [[] for _ in requests]

        self._cache.begin([prompts[place][:-1] for place in fitting])
        last: dict[int, Any] = {row: prompts[place][-1] for row, place in enumerate(fitting)}
        while last:
            tokens = self._sample(self._cache.step(list(last), list(last.values())))
            for row, token in zip(list(last), tokens, strict=True):
                reply = replies[fitting[row]]
                reply.append(token)
                last[row] = token
                if token == backbone.end_token or len(reply) == limits[fitting[row]]:
                    del last[row]
        return [Reply(backbone.reply_text(it), tuple(it), it[-1:] == [backbone.end_token]) for it in replies]

    def _sample(self, logits: Tensor) -> list[int]:
        # The head may have spare rows that stand for no token.
        logits = logits[:, : self._vocabulary].float()
        logits[:, self.backbone.vision_tokens] = -torch.inf
        if self.sampling.temperature == 0:
            return logits.argmax(dim=-1).tolist()
        probabilities = self._filters(None, logits / self.sampling.temperature).softmax(dim=-1)
        return torch.multinomial(probabilities, 1, generator=self._generator)[:, 0].tolist()
