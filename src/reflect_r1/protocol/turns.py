"""The grammar of a turn: a thought, then exactly one of a tool call and an answer."""

import json
import re
from dataclasses import dataclass
from typing import Any, NoReturn

from reflect_r1.files import too_deep
from reflect_r1.protocol.tools import ToolError

_TAG = re.compile(r"(</?(?:think|tool_call|answer)>)")


@dataclass(frozen=True)
class ParsedTurn:
    """`thought` is None if it was opened and never closed. A malformed turn has neither call nor answer."""

    thought: str | None
    call: str | None = None
    answer: str | None = None

    @property
    def well_formed(self) -> bool:
        return self.call is not None or self.answer is not None


def parse_turn(text: str) -> ParsedTurn:
    match [piece.strip() for piece in _TAG.split(text)]:
        case ["", "<think>", thought, "</think>", "", "<tool_call>", call, "</tool_call>", ""]:
            return ParsedTurn(thought, call=call)
        case ["", "<think>", thought, "</think>", "", "<answer>", answer, "</answer>", ""]:
            return ParsedTurn(thought, answer=answer)
    _, opened, rest = text.partition("<think>")
    thought, closed, _ = rest.partition("</think>")
    return ParsedTurn(None if opened and not closed else thought.strip())


def parse_call(call: str) -> tuple[str, dict[str, Any]]:
    """Read the tool's name and arguments from the text between the call tags."""
    try:
        content = json.loads(call, parse_constant=_refuse_constant)
        # A lone surrogate escape is legal JSON, but no tokenizer or file will take it.
        json.dumps(content, ensure_ascii=False, allow_nan=False).encode()
    except ValueError, RecursionError:
        raise ToolError("The call is not valid JSON.") from None
    if too_deep(content):
        raise ToolError("The call is nested too deeply.")
    match content:
        case {"name": str(name), "arguments": dict(arguments)}:
            return name, arguments
    raise ToolError('Write the call as {"name": ..., "arguments": {...}}.')


def _refuse_constant(name: str) -> NoReturn:
    raise ToolError(f"{name} is not a number.")


def write_call(thought: str, name: str, arguments: dict[str, Any]) -> str:
    # Inside JSON, an escaped "<" means the same and cannot be taken for a tag.
    call = json.dumps({"name": name, "arguments": arguments}, ensure_ascii=False).replace("<", "\\u003c")
    return f"<think>{_TAG.sub('', thought)}</think><tool_call>{call}</tool_call>"


def write_answer(thought: str, answer: str) -> str:
    return f"<think>{_TAG.sub('', thought)}</think><answer>{_TAG.sub('', answer)}</answer>"
