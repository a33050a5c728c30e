"""Users' reward functions, in TRL's form."""

import math
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from reflect_r1.errors import UserError
from reflect_r1.protocol.conversation import Message, conversation
from reflect_r1.protocol.records import Rollout
from reflect_r1.protocol.stages import Protocol


def protocol_reward(rollout: list[Rollout], stage: list[str], **kwargs: Any) -> list[float | None]:
    """The protocol's own weighted sum. It is first in the trainer's `reward_funcs`, where TRL requires one."""
    return [attempt.stages[name].reward for attempt, name in zip(rollout, stage, strict=True)]


def user_weights(functions: Sequence[Any], weights: Sequence[float] | None) -> Sequence[float]:
    if weights and len(weights) != len(functions):
        raise UserError(f"`reward_weights` has {len(weights)} values for {len(functions)} `reward_funcs`.")
    return weights or [1.0] * len(functions)


def reward_arguments(protocol: Protocol, rollouts: list[Rollout], stage: str) -> tuple[list[Any], ...]:
    """Columns, prompts, completions and completion ids of one stage, for `GRPOTrainer._calculate_rewards`."""
    tags = {tag: None for rollout in rollouts for tag in rollout.question.tags}
    columns, prompts, completions, token_ids = [], [], [], []
    for rollout in rollouts:
        messages = [] if rollout.error else conversation(protocol, rollout, stage)
        first_reply = next((place for place, message in enumerate(messages) if message.own), len(messages))
        question = rollout.question
        columns.append({**tags, **question.tags, **vars(question), "stage": stage, "rollout": rollout})
        prompts.append([_as_text(message) for message in messages[:first_reply]])
        # Never empty, since reward functions commonly read `completion[0]`.
        completions.append([_as_text(it) for it in messages[first_reply:] or [Message("assistant", ())]])
        token_ids.append([token for turn in rollout.stages[stage].turns for token in turn.token_ids or ()])
    return columns, prompts, completions, token_ids


def add_user_rewards(
    rollouts: list[Rollout], stage: str, names: Sequence[str], weights: Tensor, values: Tensor
) -> None:
    """Add `(rollouts, functions)` values to the records. NaN is TRL's mark for a function that does not apply."""
    for rollout, row in zip(rollouts, values.tolist(), strict=True):
        record = rollout.stages[stage]
        for name, weight, value in zip(names, weights.tolist(), row, strict=True):
            if math.isinf(value):
                raise UserError(f"The reward function {name} returned {value} for question {rollout.question.id}.")
            if not math.isnan(value):
                while name in record.rewards:
                    name += "_"
                record.rewards[name] = value
                record.reward = (record.reward or 0.0) + weight * value


def _as_text(message: Message) -> dict[str, str]:
    return {"role": message.role, "content": "".join(part for part in message.parts if isinstance(part, str))}
