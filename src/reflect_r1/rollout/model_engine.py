"""What engines that sample tokens from a backbone do alike."""

from abc import abstractmethod
from collections.abc import Sequence

from reflect_r1.backbones.base import Backbone, Unit
from reflect_r1.rollout.engine import Engine, Reply, Sampling, TurnRequest


class ModelEngine(Engine):
    def __init__(self, backbone: Backbone, sampling: Sampling | None, context: int) -> None:
        self.backbone, self.tiling, self.context = backbone, backbone.tiling, context
        self.sampling = sampling or Sampling()

    @abstractmethod
    def _complete(self, requests: Sequence[TurnRequest], prompts: list[list[Unit]], limits: list[int]) -> list[Reply]:
        """Sample after each prompt, up to its end token or its limit."""

    def generate(self, requests: Sequence[TurnRequest]) -> list[Reply]:
        prompts = [self.backbone.prompt(request.messages) for request in requests]
        limits = [
            min(request.max_tokens, self.context - self.backbone.length(prompt))
            for request, prompt in zip(requests, prompts, strict=True)
        ]
        # A prompt that fills the context is not cut: it gets an empty reply, which ends its stage.
        fitting = [place for place, limit in enumerate(limits) if limit > 0]
        replies = [self._reply([], [])] * len(requests)
        if fitting:
            sampled = self._complete(
                [requests[it] for it in fitting], [prompts[it] for it in fitting], [limits[it] for it in fitting]
            )
            for place, reply in zip(fitting, sampled, strict=True):
                replies[place] = reply
        return replies

    def _reply(self, token_ids: Sequence[int], logprobs: Sequence[float] = ()) -> Reply:
        finished = list(token_ids[-1:]) == [self.backbone.end_token]
        return Reply(self.backbone.reply_text(token_ids), tuple(token_ids), finished, tuple(logprobs))
