"""The CoT file that the paper's authors released: one stage a line, as chat messages that are trained word for word."""

import base64
import re
from collections.abc import Iterator
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from PIL import Image
from pydantic import BaseModel, BeforeValidator, Field, ValidationError

from reflect_r1.errors import VideoError, describe
from reflect_r1.protocol.conversation import Message, Part
from reflect_r1.protocol.frames import Frame, Overview, Picture
from reflect_r1.protocol.questions import Question
from reflect_r1.readers.questions import absolute_path
from reflect_r1.readers.rows import first_row

if TYPE_CHECKING:
    from reflect_r1.video.library import Clip

TRACE_FILES = ("reflect_r1_cot_*.jsonl",)
_OLDER_FOLDERS = {"video_r1": "short", "panda": "long"}
_PLACEHOLDER = "<video_placeholder>"
_STRIPPED = ("<base64_removed>", "base64_removed", "")
_ARBITRATION_PROMPT = "two distinct analysis"
_TIME = re.compile(r"(?<![\w.])(\d+(?:\.\d+)?)s\b")
_LABEL = re.compile(rf"{_TIME.pattern}\W*\Z")
_OVERRUN = 1.0  # seconds; their times come from a frame count and a rate

# Text, a picture's file, the time of a frame that was stripped, or None for the video.
Piece = str | bytes | float | None


class _Item(BaseModel):
    type: Literal["text", "video", "image"]
    text: str | None = None
    image: str | None = None


def _as_items(content: Any) -> Any:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


class _Message(BaseModel):
    role: Literal["system", "user", "assistant", "tool"]
    content: Annotated[list[_Item], BeforeValidator(_as_items)]
    tool_calls: Annotated[list[Any], Field(max_length=0)] | None = None  # a call must be in the text to be learned

    @property
    def text(self) -> str:
        return "".join(item.text or "" for item in self.content if item.type == "text")


class _Row(BaseModel):
    messages: list[_Message]
    video_path: str = Field(min_length=1)
    split_source: str | None = None


@dataclass(frozen=True)
class ReleasedTrace:
    """The loss covers the replies from `first_own` on."""

    question: Question
    stage: str
    messages: list[tuple[Any, list[Piece]]]
    first_own: int

    def conversation(self, clip: Clip, overview: Overview) -> list[Message]:
        def part(piece: Piece) -> Part:
            if isinstance(piece, bytes):
                return _picture(piece, clip)
            return overview if piece is None else piece if isinstance(piece, str) else _frame_at(piece, clip)

        return [
            Message(role, tuple(map(part, pieces)), own=role == "assistant" and place >= self.first_own)
            for place, (role, pieces) in enumerate(self.messages)
        ]


def holds_released_traces(path: Path) -> bool:
    return {"messages", "video_path"} <= first_row(path).keys() or path.match(TRACE_FILES[0])


def released_root(path: Path, video_root: str | Path | None) -> Path:
    """Videos are in `short/` and `long/`, beside the file's folder or in it."""
    home = path.absolute().parent
    beside = any((home / name).is_dir() for name in _OLDER_FOLDERS.values())
    return Path(video_root).absolute() if video_root else home if beside else home.parent


def released_video(path: str) -> str:
    folder, slash, rest = path.partition("/")
    return _OLDER_FOLDERS.get(folder, folder) + slash + rest


def parse_released_trace(line: bytes, id: str, root: Path) -> ReleasedTrace:
    """Raises `ValueError`, with what does not fit."""
    try:
        row = _Row.model_validate_json(line)
    except ValidationError as error:
        raise ValueError(describe(error)) from None
    messages = []
    for number, message in enumerate(row.messages):
        try:
            messages.append((message.role, _pieces(message)))
        except ValueError as error:
            raise ValueError(f"messages.{number}: {error}") from None
    first_own = _first_own(row)
    if not any(role == "assistant" for role, _ in messages[first_own:]) or messages[0][0] == "assistant":
        raise ValueError("it has no prompt that is followed by an assistant's reply")
    if row.split_source in ("s1", "s3") and all(isinstance(it, str) for _, pieces in messages for it in pieces):
        raise ValueError(f"it is of stage {row.split_source}, but has no video item and no image")
    question = Question(id, absolute_path(released_video(row.video_path), str(root)), "")
    return ReleasedTrace(question, row.split_source or "conversation", messages, first_own)


def _first_own(row: _Row) -> int:
    """An arbitration row begins with the first stage's turns, which may be wrong and are only context."""
    if row.split_source not in ("s3", None):
        return 0
    prompts = [n for n, it in enumerate(row.messages) if it.role != "assistant" and _ARBITRATION_PROMPT in it.text]
    if row.split_source and not prompts:
        raise ValueError(f"it is of stage s3, but no prompt says {_ARBITRATION_PROMPT!r}")
    return max(prompts, default=0)


def _pieces(message: _Message) -> list[Piece]:
    if message.role == "assistant":
        if any(item.type != "text" for item in message.content) or not message.text.strip():
            raise ValueError("a reply must be text, and not empty")
        return [message.text]
    pieces: list[Piece] = []
    times = iter(_image_times(message))
    for item in message.content:
        if item.type == "image":
            time = next(times)
            pieces.append(_stripped(time) if (item.image or "") in _STRIPPED else _decoded(item.image or ""))
        elif item.type == "video":
            pieces.append(None)
        elif item.text is None:
            raise ValueError("a text item has no `text`")
        else:
            pieces += _around_video(item.text)
    return pieces


def _around_video(text: str) -> Iterator[Piece]:
    for place, piece in enumerate(text.split(_PLACEHOLDER)):
        yield from (None, piece) if place else (piece,)


def _image_times(message: _Message) -> list[float | None]:
    """Each image's time stands just before it, or else the message lists as many times as it has images."""
    items = message.content
    before = [items[place - 1].text if place else None for place, item in enumerate(items) if item.type == "image"]
    labels = [_LABEL.search(text or "") for text in before]
    listed = _TIME.findall("\n".join(item.text or "" for item in items))
    if not all(labels) and len(listed) == len(labels):
        return list(map(float, listed))
    return [float(label[1]) if label else None for label in labels]


def _stripped(time: float | None) -> float:
    if time is None:
        raise ValueError("an image was stripped, and no text gives its time, as in 12.5s")
    return time


def _decoded(image: str) -> bytes:
    try:
        content = base64.b64decode(image.rpartition("base64,")[2])
        Image.open(BytesIO(content), formats=("JPEG", "PNG", "WEBP"))
    except OSError, ValueError, Image.DecompressionBombError:
        raise ValueError(f"an image is no JPEG, PNG or WebP in base64: {image[:40]!r}") from None
    return content


def _picture(content: bytes, clip: Clip) -> Picture:
    try:
        with Image.open(BytesIO(content)) as image:
            image.load()
    except OSError as error:
        raise VideoError(f"one of its images is damaged ({error}).") from error
    return Picture(clip.path, 0.0, clip.library.store.fit(image.size), content=content)


def _frame_at(time: float, clip: Clip) -> Frame:
    if time > clip.duration + _OVERRUN:
        raise VideoError(f"{clip.path}: lasts {clip.duration:.1f} s, so it has no frame at {time:g} s.")
    return clip.frame_near(time)
