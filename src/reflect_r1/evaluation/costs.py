"""What a model's answers took."""

from collections.abc import Sequence
from typing import Any

from reflect_r1.protocol.answers import may_exit_early
from reflect_r1.protocol.records import Rollout, Usage
from reflect_r1.protocol.stages import Protocol
from reflect_r1.protocol.statistics import rollout_statistics


def cost_metrics(rollouts: Sequence[Rollout], protocol: Protocol) -> dict[str, Any]:
    """`cost` has means over the questions that could be asked. What was not measured is None."""
    questions = {it.question.id for it in rollouts}
    asked = questions - {it.question.id for it in rollouts if it.error}
    done = [it for it in rollouts if it.question.id in asked]
    firsts = [it for it in done if it.index == 0]
    searches = [search for it in done for record in it.stages.values() for search in record.searches]
    searched = {it.question.id for it in done if any(record.found_frames for record in it.stages.values())}
    shown = any(stage.sees_overview for stage in protocol.stages.values())

    def each(values: Sequence[float | None]) -> float | None:
        return sum(filter(None, values)) / len(asked) if asked and None not in values else None

    cost = {
        "searches": each([len(searches)]),
        "frames_found": each([len(search.frames) for search in searches]),
        "overview_frames": each([len(it.overview.times) for it in firsts if it.overview and shown]),
        "subtitles": each([len(it.subtitles) for it in firsts]) or None,
        "tokens_read": each([it.usage.read if it.usage else None for it in done]),
        "tokens_written": each([it.usage.written if it.usage else None for it in done]),
        "seconds": each([it.seconds for it in done]),
    }
    if protocol.vote_temperature:
        cost |= {"votes": each([len(done)]), "token_budget": each([it.token_budget for it in firsts])}
    statistics = rollout_statistics(rollouts)
    metrics = {"search_rate": 100 * len(searched) / len(questions), "cost": cost, "rollout_statistics": statistics}
    if len(protocol.stages) > 2 and not protocol.vote_temperature and any(it.question.answer for it in rollouts):
        spent = list(map(_with_early_exit, done))
        metrics["early_exit_cost"] = {
            f"tokens_{kind}": each([getattr(it, kind, None) for it in spent]) for kind in ("read", "written")
        }
    return metrics


def _with_early_exit(rollout: Rollout) -> Usage | None:
    exits = may_exit_early([record.answer for record in rollout.stages.values()])
    return rollout.usage_of(list(rollout.stages)[: 2 if exits else None])
