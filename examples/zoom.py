"""A second tool: a closer look at part of one frame."""

import random
from dataclasses import replace
from typing import Any

from reflect_r1.protocol.tools import Tool, ToolError, ToolResult
from reflect_r1.protocol.turns import write_call
from reflect_r1.rollout.engine import TurnRequest
from reflect_r1.synthesis.teacher import LabelTeacher
from reflect_r1.video.library import Clip

# Left, top, right and bottom, as shares of the picture.
PARTS = {
    "top left": (0.0, 0.0, 0.5, 0.5),
    "top right": (0.5, 0.0, 1.0, 0.5),
    "bottom left": (0.0, 0.5, 0.5, 1.0),
    "bottom right": (0.5, 0.5, 1.0, 1.0),
    "centre": (0.25, 0.25, 0.75, 0.75),
}


def zoom(clip: Clip, arguments: dict[str, Any]) -> ToolResult:
    time, part = arguments.get("time"), str(arguments.get("part"))
    if not isinstance(time, int | float) or not 0 <= time <= clip.duration or part not in PARTS:
        raise ToolError(f"Give a time from 0 to {clip.duration:.1f}, and a part: {', '.join(PARTS)}.")
    frame = clip.frame_near(time)
    return ToolResult((replace(frame, crop=PARTS[part]),))


ZOOM = Tool(
    name="zoom",
    description="Enlarge a part of the frame at a time.",
    parameters={
        "type": "object",
        "properties": {"time": {"type": "number"}, "part": {"type": "string", "enum": list(PARTS)}},
        "required": ["time", "part"],
    },
    run=zoom,
)


class ZoomTeacher(LabelTeacher):
    """RL can only reward a tool that the model tries, so the traces zoom once after each search."""

    def write(self, request: TurnRequest, rng: random.Random) -> str:
        searches = request.rollout.stages[request.stage].searches
        if len(searches) != 1 or not searches[0].frames:
            return super().write(request, rng)
        time = round(max(0, rng.choice(searches[0].frames).time - request.rollout.question.start), 1)
        return write_call("I will look closer.", "zoom", {"time": time, "part": rng.choice(list(PARTS))})
