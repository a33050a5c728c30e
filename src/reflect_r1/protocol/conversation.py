"""What a stage sees (Eq. 1 to 3), built from a rollout's record. Generation, SFT and RL all read it from here."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from reflect_r1.protocol.frames import Frame, Visual, time_label
from reflect_r1.protocol.records import Rollout, Search
from reflect_r1.protocol.stages import PLACEHOLDER, Protocol
from reflect_r1.protocol.subtitles import interleave

Part = str | Visual


@dataclass(frozen=True)
class Message:
    """For a reply, `token_ids` are its tokens as sampled, and `own` says that the stage in hand wrote it."""

    role: Literal["system", "user", "assistant", "tool"]
    parts: tuple[Part, ...]
    token_ids: tuple[int, ...] | None = None
    own: bool = False


def conversation(protocol: Protocol, rollout: Rollout, name: str, own: bool = True) -> list[Message]:
    """The messages of stage `name` so far."""
    stage, prompt = protocol.stages[name], protocol.prompts.stages[name]
    messages = conversation(protocol, rollout, stage.continues, own=False) if stage.continues else []
    if prompt.system:
        messages.append(Message("system", _fill(prompt.system, protocol, rollout, name)))
    messages.append(Message("user", _fill(prompt.user, protocol, rollout, name)))
    for turn in rollout.stages[name].turns:
        messages.append(Message("assistant", (turn.text,), turn.token_ids, own))
        if turn.search:
            messages.append(Message("tool", _tool_reply(turn.search, rollout.question.start)))
    return messages


def timed_frames(frames: Iterable[Frame], start: float) -> list[Part]:
    """Each frame after its time, counted from `start`."""
    return [part for frame in frames for part in (time_label(frame.time - start), frame)]


def _tool_reply(search: Search, start: float) -> tuple[Part, ...]:
    if search.error:
        return (f"Error: {search.error}",)
    return (search.text, *timed_frames(search.frames, start))


def _fill(template: str, protocol: Protocol, rollout: Rollout, name: str) -> tuple[Part, ...]:
    # One split of the template alone: braces in a question or a reply are never looked at.
    parts: list[Part] = []
    for place, piece in enumerate(PLACEHOLDER.split(template)):
        parts += _value(piece, protocol, rollout, name) if place % 2 else [piece]
    return tuple(part for part in parts if part != "")


def _value(placeholder: str, protocol: Protocol, rollout: Rollout, name: str) -> list[Part]:
    stage, question, overview = protocol.stages[name], rollout.question, rollout.overview

    def times(frames: Iterable[Frame]) -> str:
        return ", ".join(time_label(frame.time - question.start) for frame in frames)

    def evidence() -> list[Frame]:
        retrieval = rollout.stages[name].retrieval
        return list(retrieval.frames) if retrieval else rollout.evidence(stage.evidence_from)

    match placeholder.split("."):
        case ["question"]:
            return [question.question]
        case ["options"]:
            return ["\n".join(question.option_lines)]
        case ["overview"] if overview:
            return [*interleave(overview, rollout.subtitles)]
        case ["overview_times"] if overview:
            return [times(overview.frames)]
        case ["duration"] if overview:
            return [f"{overview.duration:.1f}"]
        case ["evidence"]:
            return timed_frames(evidence(), question.start) or [protocol.prompts.no_evidence]
        case ["evidence_times"]:
            return [times(evidence())]
        case ["tools"]:
            return ["\n".join(json.dumps(protocol.tool(tool).schema) for tool in stage.tools)]
        case ["max_frames"]:
            return [str(protocol.search.max_frames)]
        case ["max_turns"]:
            return [str(stage.max_turns)]
        case [earlier, "reply"]:
            return ["\n".join(turn.text for turn in rollout.stages[earlier].turns)]
        case [earlier, "thought"]:
            return [turn.parsed.thought or "" for turn in rollout.stages[earlier].turns[-1:]]
        case [earlier, "answer"]:
            return [rollout.stages[earlier].answer or protocol.prompts.no_answer]
    raise ValueError(f"Question {question.id} has no value for {{{placeholder}}}.")
