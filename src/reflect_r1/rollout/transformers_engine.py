"""Generation with a transformers model, on a prefix cache that lasts for one batch of rollouts, or one video."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from transformers import LogitsProcessorList, MinPLogitsWarper, TopKLogitsWarper, TopPLogitsWarper

from reflect_r1.backbones.attention import enable_tree
from reflect_r1.backbones.base import Unit
from reflect_r1.backbones.vision import VisionEncoder
from reflect_r1.errors import UserError
from reflect_r1.rollout.engine import Reply, Sampling, TurnRequest
from reflect_r1.rollout.model_engine import ModelEngine
from reflect_r1.rollout.prefix_cache import PrefixCache


class TransformersEngine(ModelEngine):
    def __init__(self, model: Any, vision: VisionEncoder, sampling: Sampling | None = None) -> None:
        enable_tree(model)
        self.model, self.vision = model, vision
        super().__init__(vision.backbone, sampling, vision.backbone.max_tokens)
        self._cache = PrefixCache(model, vision)
        self._first_prompts: dict[str, list[Unit]] = {}  # of each stage, since `forget`
        self._vocabulary = len(self.backbone.tokenizer)

    def use(self, sampling: Sampling) -> None:
        super().use(sampling)
        self._generator = torch.Generator(self.model.device).manual_seed(sampling.seed)
        self._filters = LogitsProcessorList(
            ([TopKLogitsWarper(sampling.top_k)] if sampling.top_k else [])
            + ([TopPLogitsWarper(sampling.top_p)] if sampling.top_p < 1 else [])
            + ([MinPLogitsWarper(sampling.min_p)] if sampling.min_p else [])
        )

    def forget(self, keep_overview: bool = False) -> None:
        # Wherever a layout puts the overview, the first prompt of some stage holds it.
        self._cache = self._cache.part(list(self._first_prompts.values()) if keep_overview else [])
        self._first_prompts = {}

    @torch.no_grad()
    def _complete(self, requests: Sequence[TurnRequest], prompts: list[list[Unit]], limits: list[int]) -> list[Reply]:
        replies: list[list[int]] = [[] for _ in prompts]
        self._first_prompts.setdefault(requests[0].stage, prompts[0])
        self._cache.begin([prompt[:-1] for prompt in prompts])
        last: dict[int, Any] = {row: prompt[-1] for row, prompt in enumerate(prompts)}
        matchers = [self.constraint.start(it.grammar) if it.grammar else None for it in requests]
        while last:
            # The head may have spare rows that stand for no token.
            logits = self._cache.step(list(last), list(last.values()))[:, : self._vocabulary].float()
            if not logits.sum().isfinite():
                raise UserError("The model's logits are not finite. Its weights are damaged, or overflow in float16.")
            self.constraint.apply(logits, [matchers[row] for row in last])
            for row, token in zip(list(last), self._sample(logits), strict=True):
                if matcher := matchers[row]:
                    matcher.consume_token(token)
                replies[row].append(token)
                last[row] = token
                if token == self.backbone.end_token or len(replies[row]) == limits[row]:
                    del last[row]
        return [self._reply(reply) for reply in replies]

    def _sample(self, logits: Tensor) -> list[int]:
        logits[:, self.backbone.vision_tokens] = -torch.inf
        if self.sampling.temperature == 0:
            return logits.argmax(dim=-1).tolist()
        probabilities = self._filters(None, logits / self.sampling.temperature).softmax(dim=-1)
        return torch.multinomial(probabilities, 1, generator=self._generator)[:, 0].tolist()
