"""Engines that compute and sample every token, but go on with a script's. A random model would never search."""

from collections.abc import Iterable, Sequence
from typing import Any

import plain_recipe
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from reflect_r1.backbones.base import Backbone, Unit
from reflect_r1.backbones.vision import VisionEncoder
from reflect_r1.protocol.records import Rollout
from reflect_r1.rollout.engine import Reply, Sampling, TurnRequest
from reflect_r1.rollout.model_engine import ModelEngine
from reflect_r1.rollout.transformers_engine import TransformersEngine
from reflect_r1.video.store import FrameStore


class Script:
    """The turns of some rollouts. It notes the logit that the model gave each token, to compare the sides by."""

    def __init__(self, rollouts: Iterable[Rollout]) -> None:
        self._rollouts = {(it.question.id, it.index): it for it in rollouts}
        self._logits: list[Tensor] = []
        self.turns: list[Any] = []
        self._place = 0

    @property
    def logits(self) -> Tensor:
        return torch.stack(self._logits)

    def begin(self, requests: Sequence[TurnRequest]) -> None:
        records = [self._rollouts[it.rollout.question.id, it.rollout.index].stages[it.stage] for it in requests]
        numbers = [len(it.rollout.stages[it.stage].turns) for it in requests]
        self.begin_turns([record.turns[number].token_ids for record, number in zip(records, numbers, strict=True)])

    def begin_turns(self, turns: list[Any]) -> None:
        self.turns, self._place = turns, 0

    def unfinished(self) -> list[int]:
        return [row for row, turn in enumerate(self.turns) if self._place < len(turn)]

    def follow(self, logits: Tensor) -> list[int]:
        """Given the logits of the unfinished rows, their next tokens."""
        tokens = [self.turns[row][self._place] for row in self.unfinished()]
        self._logits += logits[range(len(tokens)), tokens]
        self._place += 1
        return tokens

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        """A logits processor for `generate`, which keeps finished rows in its batch."""
        rows, forced = self.unfinished(), torch.zeros_like(scores)
        forced[rows] = -torch.inf
        forced[rows, self.follow(scores[rows])] = 0
        return forced


class OurEngine(TransformersEngine):
    def __init__(self, model: Any, vision: VisionEncoder, sampling: Sampling, script: Script) -> None:
        super().__init__(model, vision, sampling)
        self.script = script

    def _complete(self, requests: Sequence[TurnRequest], prompts: list[list[Unit]], limits: list[int]) -> list[Reply]:
        self.script.begin(requests)
        return super()._complete(requests, prompts, list(map(len, self.script.turns)))

    def _sample(self, logits: Tensor) -> list[int]:
        super()._sample(logits)
        return self.script.follow(logits)


class PlainEngine(ModelEngine):
    """The stock `generate` on a left-padded batch of whole conversations and pixels. It caches within a turn."""

    def __init__(self, model: Any, backbone: Backbone, pictures: FrameStore, sampling: Sampling, script: Script):
        super().__init__(backbone, sampling, backbone.max_tokens)
        self.model, self.pictures, self.script = model, pictures, script

    def _complete(self, requests: Sequence[TurnRequest], prompts: list[list[Unit]], limits: list[int]) -> list[Reply]:
        self.script.begin(requests)
        rows = [plain_recipe.model_inputs(prompt, self.backbone, self.pictures) for prompt in prompts]
        for row in rows:
            row["attention_mask"] = torch.ones_like(row["input_ids"])
        names = {name for row in rows for name in row}
        inputs = {name: self._join(name, [row[name] for row in rows if name in row]) for name in names}
        longest, end = max(map(len, self.script.turns)), self.backbone.end_token
        written = self.model.generate(
            **inputs,
            **({"do_sample": True, "top_k": 0} if self.sampling.temperature else {"do_sample": False}),
            **{"max_new_tokens": longest, "eos_token_id": end, "pad_token_id": end, "use_cache": True},
            logits_processor=[self.script],
        )[:, -longest:]
        return [self._reply(row[: len(turn)].tolist()) for row, turn in zip(written, self.script.turns, strict=True)]

    def _join(self, name: str, values: list[Tensor]) -> Tensor:
        of_tokens = name in ("input_ids", "attention_mask", "mm_token_type_ids")
        if of_tokens or self.backbone.model_type == "smolvlm":  # which keeps each row's pictures apart
            return pad_sequence([it[0] for it in values], True, padding_side="left" if of_tokens else "right")
        return torch.cat(values)
