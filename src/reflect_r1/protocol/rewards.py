"""The rewards of Eq. 7, Eq. 8 and Appendix B. Each is for a whole stage; none is summed over turns."""

from statistics import fmean

from reflect_r1.protocol.records import Rollout, StageRecord
from reflect_r1.protocol.stages import AccuracyRule, Phase, Protocol


def thought_length_reward(thought: str | None, shortest: int, longest: int) -> float:
    """Appendix B.1's curve, in characters. A thought that was never closed (None) counts as far too long."""
    if thought is None or len(thought) > 2 * longest:
        return -1.0
    if len(thought) < shortest:
        return len(thought) / shortest
    return 1.0 - max(0, len(thought) - longest) / longest


def accuracy_reward(record: StageRecord, rule: AccuracyRule, protected_was_right: bool) -> float:
    """The binary reward, Eq. 7 and Eq. 8 are this one rule with different values."""
    if record.right:
        return rule.right
    if protected_was_right:
        return rule.corrupted
    if record.abstained:
        return rule.abstained
    return rule.unanswered if record.answer is None else rule.wrong


def score_rollout(rollout: Rollout, protocol: Protocol, phase: Phase = "full_chain") -> None:
    """Fill in each stage's reward parts and their weighted sum."""
    settings = protocol.rewards
    for name, stage in protocol.stages.items():
        record = rollout.stages[name]
        protects = stage.warmup_protects if phase == "warmup" and stage.warmup_protects is not None else stage.protects
        lengths = [
            thought_length_reward(turn.parsed.thought, settings.min_thought, settings.max_thought)
            for turn in record.turns
        ]
        record.rewards = {
            "tag": float(record.ending == "answered"),
            **({"tool": float(record.found_frames)} if stage.tools else {}),
            "length": fmean(lengths or [0.0]),
            "accuracy": accuracy_reward(record, stage.accuracy, any(rollout.stages[it].right for it in protects)),
        }
        format_only = phase == "warmup" and stage.warmup == "format_only"
        weights = {
            "tag": settings.tag,
            "tool": settings.tool,
            "length": settings.length,
            "accuracy": 0.0 if format_only else settings.accuracy[phase],
        }
        record.reward = sum(weights[part] * value for part, value in record.rewards.items())
