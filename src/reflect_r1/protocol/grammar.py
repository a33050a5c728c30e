"""The turn grammar in llguidance's notation, so that a model that was never taught it cannot leave it."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from reflect_r1.protocol.answers import ABSTENTION, parse_answer
from reflect_r1.protocol.questions import Question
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

    opening: str
    max_thought: int
    tools: tuple[Tool, ...]
    may_answer: bool
    answers: tuple[str, ...]

    @property
    def max_tokens(self) -> int:
        """Enough even at four tokens a character, for a call with a few texts."""
        return 4 * (len(self.opening) + self.max_thought + 4 * _TEXT)

    def lark(self, token_of: Callable[[str], int | None]) -> str:
        """`token_of` gives a tag's own token, if it has one. The model knows it as that, and not spelled out."""

        def tagged(name: str, content: str) -> str:
            tags = (f"<{name}>", f"</{name}>")
            opening, closing = (json.dumps(it) if (id := token_of(it)) is None else f"<[{id}]>" for it in tags)
            return f"{opening} {content} {closing}"

        endings = [tagged("tool_call", "GAP? call GAP?")] * bool(self.tools)
        endings += [tagged("answer", "ANSWER")] * self.may_answer
        calls = {"anyOf": list(map(_call_schema, self.tools)), "x-guidance": _SPACING}
        answers = " | ".join(map(_literal, self.answers)) or rf"/[^<\s][^<]{{0,{_TEXT - 1}}}/"
        thought = f"{_literal(self.opening)} THOUGHT" if self.opening else "THOUGHT?"
        rules = [
            f"start: GAP? {tagged('think', thought)} GAP? ({' | '.join(endings)})",
            r"GAP: /[ \n]{1,2}/",
            f"THOUGHT: /[^<]{{1,{self.max_thought}}}/",
            f'ANSWER: " "? ({answers})',
        ]
        return "\n".join(rules + [f"call: %json {json.dumps(calls)}"] * bool(self.tools))


def next_turn_grammar(protocol: Protocol, rollout: Rollout, name: str) -> TurnGrammar | None:
    """A stage with tools must call one first, and answer in its last turn. One that needs no tags is left free."""
    stage, turns = protocol.stages[name], len(rollout.stages[name].turns)
    if not stage.needs_tags:
        return None
    tools = tuple(map(protocol.tool, stage.tools)) if turns + 1 < stage.max_turns else ()
    prompt, may_answer = protocol.prompts.stages[name], turns > 0 or not tools
    answers = _choices(rollout.question, prompt.answers_in_words)
    answers += (ABSTENTION,) * (stage.may_abstain and bool(answers))
    return TurnGrammar(prompt.opening * may_answer, protocol.rewards.max_thought, tools, may_answer, answers)


def _choices(question: Question, in_words: bool) -> tuple[str, ...]:
    """Letters, if words are not wanted, or if one of them would be read as something else."""
    # In lower case, or a model that is set on the letter B would pick "Black".
    words = {f"Answer: {option[:1].lower()}{option[1:]}": letter for letter, option in question.choices.items()}
    plain = all("<" not in it and len(it) <= _TEXT and parse_answer(it, question) == words[it] for it in words)
    # Without the lead-in, a model that is about to write "Answer" would be left with A.
    letters = [lead + letter for letter in question.choices for lead in ("", "Answer: ")]
    return tuple(words if in_words and plain else letters)


def _literal(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _call_schema(tool: Tool) -> dict[str, Any]:
    properties = {"name": {"const": tool.name}, "arguments": tool.parameters}
    return _bounded({"type": "object", "properties": properties, "required": list(properties)})


def _bounded(schema: dict[str, Any]) -> dict[str, Any]:
    inner = {"items": _bounded(schema["items"])} if "items" in schema else {}
    if "properties" in schema:
        inner["properties"] = {name: _bounded(it) for name, it in schema["properties"].items()}
    return ({} if "enum" in schema else _BOUNDS.get(str(schema.get("type")), {})) | schema | inner
