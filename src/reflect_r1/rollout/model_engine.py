"""What engines that sample tokens from a backbone do alike."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace

from reflect_r1.backbones.base import Backbone, Unit
from reflect_r1.protocol.records import Usage
from reflect_r1.rollout.constraint import Constraint
from reflect_r1.rollout.engine import Engine, Reply, Sampling, TurnRequest


class ModelEngine(Engine):
    def __init__(self, backbone: Backbone, sampling: Sampling | None, context: int) -> None:
        self.backbone, self.tiling, self.context = backbone, backbone.tiling, context
        self.constraint = Constraint(backbone)
        self.use(sampling or Sampling())

    @property
    def can_constrain(self) -> bool:
        return self.constraint.vocabulary is not None

    @abstractmethod
    def _complete(self, requests: Sequence[TurnRequest], prompts: list[list[Unit]], limits: list[int]) -> list[Reply]:
        """Sample after each prompt, up to its end token or its limit."""

    def generate(self, requests: Sequence[TurnRequest]) -> list[Reply]:
        prompts = [self.backbone.prompt(request.messages) for request in requests]
        lengths = list(map(self.backbone.length, prompts))
        limits = [min(it.max_tokens, self.context - length) for it, length in zip(requests, lengths, strict=True)]
        # A prompt that fills the context is not cut: it gets an empty reply, which ends its stage.
        fitting = [place for place, limit in enumerate(limits) if limit > 0]
        replies = [self._reply([], [])] * len(requests)
        if fitting:
            sampled = self._complete(
                [requests[it] for it in fitting], [prompts[it] for it in fitting], [limits[it] for it in fitting]
            )
            for place, reply in zip(fitting, sampled, strict=True):
                replies[place] = replace(reply, usage=Usage(lengths[place], len(reply.token_ids or ())))
        return replies

    def _reply(self, token_ids: Sequence[int], logprobs: Sequence[float] = ()) -> Reply:
        finished = list(token_ids[-1:]) == [self.backbone.end_token]
        return Reply(self.backbone.reply_text(token_ids), tuple(token_ids), finished, tuple(logprobs))
