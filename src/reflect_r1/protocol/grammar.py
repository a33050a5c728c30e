"""The turn grammar in llguidance's notation, so that a model that was never taught it cannot leave it."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from reflect_r1.protocol.answers import ABSTENTION
from reflect_r1.protocol.records import Rollout
from reflect_r1.protocol.stages import Protocol
from reflect_r1.protocol.tools import Tool

_TEXT = 200  # characters of an argument, or of a free answer
# Everything is bounded, so every turn ends. Without "<", no text can be taken for a tag.
_BOUNDS: dict[str, dict[str, Any]] = {
    "string": {"maxLength": _TEXT, "pattern": r"^[^<\s\\][^<\\\n]*$"},
    "number": {"minimum": -1e6, "maximum": 1e6, "multipleOf": 0.01},
    "integer": {"minimum": -1_000_000, "maximum": 1_000_000},
    "array": {"maxItems": 16},
    "object": {"additionalProperties": False},
}
_SPACING = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}


@dataclass(frozen=True)
class TurnGrammar:
    """A thought, then a call of one of `tools` or, if it `may_answer`, one of `answers`. With none, any short text."""

    max_thought: int
    tools: tuple[Tool, ...]
    may_answer: bool
    answers: tuple[str, ...]

    @property
    def max_tokens(self) -> int:
        """Enough even at four tokens a character, for a call with a few texts."""
        return 4 * (self.max_thought + 4 * _TEXT)

    def lark(self, token_of: Callable[[str], int | None]) -> str:
        """`token_of` gives a tag's own token, if it has one. The model knows it as that, and not spelled out."""

        def tagged(name: str, content: str) -> str:
            tags = (f"<{name}>", f"</{name}>")
            opening, closing = (json.dumps(it) if (id := token_of(it)) is None else f"<[{id}]>" for it in tags)
            return f"{opening} {content} {closing}"

        endings = [tagged("tool_call", "GAP? call GAP?")] * bool(self.tools)
        endings += [tagged("answer", "ANSWER")] * self.may_answer
        calls = {"anyOf": list(map(_call_schema, self.tools)), "x-guidance": _SPACING}
        answers = " | ".join(map(json.dumps, self.answers)) or rf"/[^<\s][^<]{{0,{_TEXT - 1}}}/"
        rules = [
            f"start: GAP? {tagged('think', 'THOUGHT?')} GAP? ({' | '.join(endings)})",
            r"GAP: /[ \n]{1,2}/",
            f"THOUGHT: /[^<]{{1,{self.max_thought}}}/",
            f"ANSWER: {answers}",
        ]
        return "\n".join(rules + [f"call: %json {json.dumps(calls)}"] * bool(self.tools))


def next_turn_grammar(protocol: Protocol, rollout: Rollout, name: str) -> TurnGrammar | None:
    """A stage with tools must call one first, and answer in its last turn. One that needs no tags is left free."""
    stage, turns = protocol.stages[name], len(rollout.stages[name].turns)
    if not stage.needs_tags:
        return None
    tools = tuple(map(protocol.tool, stage.tools)) if turns + 1 < stage.max_turns else ()
    letters = tuple(rollout.question.choices)
    answers = letters + (ABSTENTION,) * (stage.may_abstain and bool(letters))
    return TurnGrammar(protocol.rewards.max_thought, tools, may_answer=turns > 0 or not tools, answers=answers)


def _call_schema(tool: Tool) -> dict[str, Any]:
    properties = {"name": {"const": tool.name}, "arguments": tool.parameters}
    return _bounded({"type": "object", "properties": properties, "required": list(properties)})


def _bounded(schema: dict[str, Any]) -> dict[str, Any]:
    inner = {"items": _bounded(schema["items"])} if "items" in schema else {}
    if "properties" in schema:
        inner["properties"] = {name: _bounded(it) for name, it in schema["properties"].items()}
    return ({} if "enum" in schema else _BOUNDS.get(str(schema.get("type")), {})) | schema | inner
