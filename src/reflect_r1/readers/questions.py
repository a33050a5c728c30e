"""The question file."""

import json
import math
import os
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from string import ascii_lowercase, ascii_uppercase
from typing import Any

from reflect_r1.errors import UserError
from reflect_r1.files import write_whole
from reflect_r1.protocol.answers import letters_saying
from reflect_r1.protocol.questions import Question
from reflect_r1.readers.rows import PlacedRow, as_text, column_name, read_rows
from reflect_r1.readers.subtitles import SUBTITLE_SUFFIXES

_COLUMNS = ("id", "video", "question", "options", "answer", "start", "end", "subtitles", "subtitle_offset")
_LETTERED = re.compile(r"\(?([A-Za-z])[.):]\s+(.+)", re.DOTALL)
_LETTER = re.compile(r"\(?([A-Za-z])[.)]?")


def read_questions(path: str | Path, video_root: str | Path | None = None) -> list[Question]:
    """Relative paths start at `video_root`, or else at the file's folder. No video is opened."""
    return questions_from_rows(read_rows(path, "question"), str(path), Path(video_root or Path(path).parent))


def questions_from_rows(
    rows: Iterable[PlacedRow], source: str, video_root: Path, needs_answers: bool = True
) -> list[Question]:
    questions: list[Question] = []
    places: dict[str, str] = {}
    for place, row in rows:
        try:
            question = _question(row, video_root, needs_answers)
        except ValueError as error:
            raise UserError(f"{source}, {place}: {error}.") from error
        if questions and (question.answer is None) != (questions[0].answer is None):
            raise UserError(f"{source}, {place}: either every row must have an answer, or none.")
        if places.setdefault(question.id, place) != place:
            raise UserError(f"{source}, {place}: the id {question.id!r} is already used at {places[question.id]}.")
        questions.append(question)
    if not questions:
        raise UserError(f"{source}: has no questions.")
    return questions


def write_questions(questions: Iterable[Question], path: Path) -> None:
    """As JSON Lines. Paths are relative, so that the file and the videos can move together."""
    with write_whole(path) as file:
        for question in questions:
            row = {name: getattr(question, name) for name in _COLUMNS if getattr(question, name)}
            row |= {name: os.path.relpath(row[name], path.parent) for name in ("video", "subtitles") if name in row}
            print(json.dumps(row | question.tags, ensure_ascii=False, default=str), file=file)


def _question(row: Any, video_root: Path, needs_answer: bool) -> Question:
    if not isinstance(row, dict):
        raise ValueError("expected an object with id, video, question and answer")
    columns = {column_name(name): value for name, value in row.items()}
    cells = {name: value for name, value in columns.items() if not _blank(value)}
    for column in ("id", "video", "question", *["answer"] * needs_answer):
        if column not in cells:
            raise ValueError(f"`{column}` is missing or empty")
    options, option_columns = _options(cells)
    start, end = _seconds(cells, "start") or 0.0, _seconds(cells, "end")
    if end is not None and end <= start:
        raise ValueError(f"`end` ({end:g}) is not after `start` ({start:g})")
    question = Question(
        id=as_text(cells["id"], "id"),
        video=_path(cells, "video", video_root),
        question=as_text(cells["question"], "question"),
        options=options,
        start=start,
        end=end,
        tags={name: value for name, value in columns.items() if name not in (*_COLUMNS, *option_columns)},
        subtitles=_path(cells, "subtitles", video_root) if "subtitles" in cells else None,
        subtitle_offset=_seconds(cells, "subtitle_offset", least=-math.inf) or 0.0,
    )
    if question.subtitles and not question.subtitles.lower().endswith(SUBTITLE_SUFFIXES):
        raise ValueError(f"`subtitles` must name a file that ends in {', '.join(SUBTITLE_SUFFIXES)}")
    return replace(question, answer=_answer(cells["answer"], question)) if "answer" in cells else question


def option_letter(index: Any, column: str) -> str:
    """For published formats, which count options from 0."""
    text = as_text(index, column).removesuffix(".0")
    if not text.isdecimal() or int(text) >= len(ascii_uppercase):
        raise ValueError(f"`{column}` is {index!r}, which is no option's number")
    return ascii_uppercase[int(text)]


def split_options(lines: Any) -> list[str]:
    """Lines such as "A) a cup". One without a letter continues the option before it."""
    return re.split(r"\n\s*(?=\(?[A-Z]\)\s)", as_text(lines, "options"))


def _path(cells: dict[str, Any], column: str, root: Path) -> str:
    return os.path.abspath(root / os.path.expanduser(as_text(cells[column], column)))


def _blank(value: Any) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


def _options(cells: dict[str, Any]) -> tuple[tuple[str, ...], list[str]]:
    """The options without letters, and the lettered columns that they came from."""
    columns: list[str] = []
    values = cells.get("options")
    if values is None:
        # Single letters past H are more likely tags, such as x or n, unless the options run on to them.
        columns = [letter for letter in ascii_lowercase if letter in cells]
        run = sum(column == letter for column, letter in zip(columns, ascii_lowercase, strict=False))
        if columns[run:] and columns[run] <= "h":
            raise ValueError(f"option {ascii_uppercase[run]} is empty, but {columns[run].upper()} is not")
        values = [cells[letter] for letter in columns[:run]]
        columns = list(ascii_lowercase[: max(run, 8)])
    if not isinstance(values, list | tuple):
        raise ValueError("`options` must be a list; in a CSV file, use columns A, B, C and so on")
    options = [as_text(value, "options") for value in values]
    if len(options) == 1 or len(options) > len(ascii_uppercase) or not all(options):
        raise ValueError("`options` must hold 2 to 26 texts, none of them empty")
    # Letters are taken off only if every option has its own, so that "A. Lincoln" alone keeps its initial.
    lettered = [_LETTERED.fullmatch(option) for option in options]
    if all(match and match[1].upper() == letter for match, letter in zip(lettered, ascii_uppercase, strict=False)):
        options = [match[2] for match in lettered if match]
    return tuple(options), columns


def _answer(value: Any, question: Question) -> str:
    text = as_text(value, "answer")
    if not question.options:
        if re.fullmatch("[A-E]", text) and any(re.search("option|choice|candidate", it) for it in question.tags):
            raise ValueError(f"the answer is {text}, but there is no `options` list and no column A, B and so on")
        return text
    if (letter := _LETTER.fullmatch(text)) and letter[1].upper() in question.choices:
        return letter[1].upper()
    letters = letters_saying(text, question)
    if not isinstance(value, str) or (not letters and text.isdigit()):
        raise ValueError(f"the answer {text} could count from 0 or from 1; give the option's letter")
    if letters:
        return letters[0]
    if (lettered := _LETTERED.fullmatch(text)) and lettered[1].upper() in letters_saying(lettered[2], question):
        return lettered[1].upper()
    raise ValueError(f"the answer {text!r} is neither a letter from A to {max(question.choices)} nor an option's text")


def _seconds(cells: dict[str, Any], column: str, least: float = 0.0) -> float | None:
    if column not in cells:
        return None
    try:
        seconds = float(as_text(cells[column], column))
    except ValueError:
        seconds = math.nan
    if not math.isfinite(seconds) or seconds < least:
        raise ValueError(f"`{column}` is {cells[column]!r}; give seconds, such as 12.5")
    return seconds
