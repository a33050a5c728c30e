"""The usual way to do it: every (rollout, stage) alone, with its own pixels, through the stock model.

It is the baseline of the benchmarks and the oracle of the tests. From the package it takes only which tokens and
pictures a conversation holds. Pixels come from the model's processor, and positions and attention from the model.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from reflect_r1.backbones.attention import headless
from reflect_r1.backbones.base import Backbone, Tokens, Unit
from reflect_r1.protocol.conversation import conversation
from reflect_r1.protocol.frames import Frame, Overview
from reflect_r1.protocol.records import Rollout
from reflect_r1.protocol.stages import Protocol
from reflect_r1.rollout.engine import Engine, Reply, TurnRequest
from reflect_r1.video.store import FrameStore


class HeldPictures:
    """Stands in for the store. The usual recipe decodes a question's pictures once, and holds them for the step."""

    def __init__(self, store: FrameStore) -> None:
        self.picture = cache(store.picture)


def model_inputs(units: Sequence[Unit], backbone: Backbone, store: FrameStore) -> dict[str, Tensor]:
    input_ids = torch.tensor([backbone.token_ids(units)])
    inputs = {"input_ids": input_ids}
    frames = [unit for unit in units if isinstance(unit, Frame)]
    overviews = [unit for unit in units if isinstance(unit, Overview)]
    processor, config = backbone.processor, backbone.config

    if config.model_type == "smolvlm":
        if frames:
            pictures = [store.picture(frame, (config.vision_config.image_size,) * 2) for frame in frames]
            inputs |= processor.image_processor(
                [pictures], do_resize=False, do_image_splitting=False, return_tensors="pt"
            )
        return inputs

    if frames:
        pictures = [store.picture(frame, backbone.tiling.fit(frame.size)) for frame in frames]
        inputs |= processor.image_processor(pictures, do_resize=False, return_tensors="pt")
    if overviews:
        videos = [np.stack([store.picture(frame) for frame in overview.frames]) for overview in overviews]
        inputs |= processor.video_processor(
            videos, do_resize=False, do_sample_frames=False, cap_pixels_per_frame=False, return_tensors="pt"
        )
        if config.model_type == "qwen2_5_vl":
            inputs["second_per_grid_ts"] = torch.tensor([backbone.block_seconds(it) for it in overviews])
    inputs["mm_token_type_ids"] = (input_ids == config.image_token_id) + 2 * (input_ids == config.video_token_id)
    return inputs


@dataclass
class Sample:
    """One (rollout, stage), with the places of its labels in `inputs["input_ids"]`."""

    inputs: dict[str, Tensor]
    places: Tensor

    def to(self, device: torch.device) -> Sample:
        return Sample({name: value.to(device) for name, value in self.inputs.items()}, self.places.to(device))


def make_sample(tokens: Tokens, backbone: Backbone, store: FrameStore) -> Sample:
    ends = torch.tensor([backbone.width(unit) for unit in tokens.units]).cumsum(0)
    return Sample(model_inputs(tokens.units, backbone, store), ends[list(tokens.labelled)] - 1)


def make_samples(
    rollouts: Sequence[Rollout], protocol: Protocol, backbone: Backbone, store: FrameStore
) -> list[list[Sample]]:
    """By stage, then by rollout."""
    return [
        [make_sample(backbone.labelled_tokens(conversation(protocol, it, stage)), backbone, store) for it in rollouts]
        for stage in protocol.stages
    ]


def _logits(model: Any, inputs: dict[str, Tensor], keep: Tensor | int) -> Tensor:
    headless(model).rope_deltas = None  # Qwen would reuse the last conversation's for one with no pictures
    if "second_per_grid_ts" in inputs:
        inputs = inputs | {"position_ids": model_positions(model, inputs)}
    return model(**inputs, logits_to_keep=keep, use_cache=False).logits[0].float()


def model_positions(model: Any, inputs: dict[str, Tensor]) -> Tensor:
    """Qwen2.5-VL's own positions, with one repair: transformers 5.25 resumes text inside a long video's range."""
    positions, _ = headless(model).get_rope_index(**inputs)
    kinds = inputs["mm_token_type_ids"][0]
    for after in (torch.nonzero((kinds[:-1] == 2) & (kinds[1:] != 2)) + 1).flatten():
        positions[..., after:] += positions[..., :after].max() + 1 - positions[0, 0, after]
    return positions


def log_probs(model: Any, sample: Sample, temperature: float = 1.0) -> Tensor:
    logits = _logits(model, sample.inputs, sample.places - 1) / temperature
    return logits.log_softmax(-1).gather(-1, sample.inputs["input_ids"][0, sample.places, None])[:, 0]


def backward(
    policy: Any,
    reference: Any,
    samples: Sequence[Sequence[Sample]],
    advantages: Tensor,
    betas: Sequence[float],
    old_policy: Any = None,
    epsilon: float = 0.2,
) -> float:
    """Add the gradient of Eq. 4 to `policy`, and return the loss. `samples` is by stage, then by rollout."""
    total = 0.0
    for stage_samples, stage_advantages, beta in zip(samples, advantages, betas, strict=True):
        for sample, advantage in zip(stage_samples, stage_advantages, strict=True):
            with torch.no_grad():
                reference_logps = log_probs(reference, sample)
                old_logps = log_probs(old_policy, sample) if old_policy else None
            logps = log_probs(policy, sample)
            ratio = (logps - (logps.detach() if old_logps is None else old_logps)).exp()
            gain = torch.minimum(ratio * advantage, ratio.clamp(1 - epsilon, 1 + epsilon) * advantage)
            log_ratio = (reference_logps - logps).clamp(-10, 10)
            loss = (beta * (log_ratio.exp() - log_ratio - 1) - gain).mean() / len(stage_samples)
            loss.backward()
            total += loss.item()
    return total


class UncachedEngine(Engine):
    """Greedy decoding that keeps nothing: every token comes from the whole conversation and its pixels."""

    def __init__(self, model: Any, backbone: Backbone, store: FrameStore) -> None:
        self.model, self.backbone, self.store, self.tiling = model, backbone, store, backbone.tiling

    @torch.no_grad()
    def generate(self, requests: Sequence[TurnRequest]) -> list[Reply]:
        replies = []
        for request in requests:
            prompt, reply = self.backbone.prompt(request.messages), []
            while len(reply) < request.max_tokens and self.backbone.end_token not in reply:
                logits = _logits(self.model, model_inputs(prompt + reply, self.backbone, self.store), 1)[0]
                logits[self.backbone.vision_tokens] = -torch.inf
                reply.append(int(logits.argmax()))
            replies.append(Reply(self.backbone.reply_text(reply), tuple(reply), self.backbone.end_token in reply))
        return replies


def gradient(model: Any) -> Tensor:
    """All gradients as one vector."""
    parts = [it.grad if it.grad is not None else torch.zeros_like(it) for it in model.parameters() if it.requires_grad]
    return torch.cat([part.flatten() for part in parts])


def take_gradient(model: Any) -> Tensor:
    taken = gradient(model)
    model.zero_grad()
    return taken


def relative_error(actual: Tensor, expected: Tensor) -> float:
    return ((actual - expected).double().norm() / expected.double().norm()).item()
