"""A tool is a value: a name, a schema, and a function from a video and arguments to text and frames."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from reflect_r1.protocol.frames import Frame


class ToolError(Exception):
    """A call that cannot be run. The model reads the message, so keep it short and say what to change."""


@dataclass(frozen=True)
class ToolResult:
    """`targeted` is false for frames that the model did not really ask for, which earn no tool reward."""

    frames: tuple[Frame, ...] = ()
    text: str = ""
    targeted: bool = True


@dataclass(frozen=True)
class Tool:
    """`run` takes a `reflect_r1.video.library.Clip` and the call's arguments. `parameters` is a JSON Schema."""

    name: str
    description: str
    parameters: dict[str, Any]
    run: Callable[[Any, dict[str, Any]], ToolResult]

    @property
    def schema(self) -> dict[str, Any]:
        function = {"name": self.name, "description": self.description, "parameters": self.parameters}
        return {"type": "function", "function": function}
