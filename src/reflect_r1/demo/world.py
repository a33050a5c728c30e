"""Videos in which coloured shapes each appear for a moment, and questions about their colours."""

import json
import math
import random
from pathlib import Path
from string import ascii_uppercase
from typing import Any

from PIL import Image, ImageDraw

from reflect_r1.video.writing import write_video

COLOURS = {
    "red": (220, 30, 30),
    "green": (30, 170, 50),
    "blue": (30, 60, 220),
    "yellow": (240, 215, 20),
    "purple": (150, 40, 190),
    "black": (20, 20, 20),
}
# Corners, the angle of the first, and how far every second corner is drawn in.
SHAPES = {
    "circle": (48, 0, 1.0),
    "triangle": (3, -90, 1.0),
    "square": (4, 45, 1.0),
    "hexagon": (6, 0, 1.0),
    "star": (10, -90, 0.45),
    "diamond": (4, -90, 0.65),
}
DURATION = 16
FPS = 2
_SIDE = 112
_OPTIONS = 4


def draw(shape: str | None = None, colour: str = "black") -> Image.Image:
    picture = Image.new("RGB", (_SIDE, _SIDE), "white")
    if shape:
        corners, first_angle, inset = SHAPES[shape]
        points = []
        for corner in range(corners):
            angle = math.radians(first_angle + 360 * corner / corners)
            radius = 0.42 * _SIDE * (inset if corner % 2 else 1.0)
            points.append((_SIDE / 2 + radius * math.cos(angle), _SIDE / 2 + radius * math.sin(angle)))
        ImageDraw.Draw(picture).polygon(points, COLOURS[colour])
    return picture


def make_split(folder: Path, split: str, videos: int, seed: int = 0) -> Path:
    """Write `videos` videos and a question about each shape in them. Every split and seed has its own videos."""
    rows = []
    for number in range(videos):
        name = f"{split}-{number:04d}"
        rng = random.Random(f"{seed}/{name}")
        moments = rng.sample(range(DURATION * FPS), len(SHAPES))
        colours = rng.sample(list(COLOURS), len(SHAPES))
        shown = dict(zip(moments, zip(SHAPES, colours, strict=True), strict=True))
        write_video(folder / "videos" / f"{name}.mp4", (draw(*shown.get(it, ())) for it in range(DURATION * FPS)), FPS)
        rows += [_question(name, shape, colour, shown, rng) for shape, colour in shown.values()]
    path = folder / f"{split}.jsonl"
    path.write_text("".join(f"{json.dumps(row)}\n" for row in rows), encoding="utf-8")
    return path


def _question(
    video: str, shape: str, colour: str, shown: dict[int, tuple[str, str]], rng: random.Random
) -> dict[str, Any]:
    # Every wrong option is the colour of another shape in the same video.
    options = [colour, *rng.sample([other for other in COLOURS if other != colour], _OPTIONS - 1)]
    rng.shuffle(options)
    return {
        "id": f"{video}-{shape}",
        "video": f"videos/{video}.mp4",
        "question": f"What colour is the {shape}?",
        "options": options,
        "answer": ascii_uppercase[options.index(colour)],
        "shape": shape,
        "evidence": [[moment / FPS] * 2 for moment, seen in shown.items() if seen[0] == shape],
        "shown": [[moment / FPS, *seen] for moment, seen in sorted(shown.items())],
    }
