"""The question file."""

import json
import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from string import ascii_lowercase, ascii_uppercase
from typing import Any

from reflect_r1.errors import UserError
from reflect_r1.files import MAX_NESTING, too_deep, write_whole
from reflect_r1.protocol.answers import letters_saying
from reflect_r1.protocol.questions import Question
from reflect_r1.readers.items import BAD_ROW, Caption, Item, LeftOut
from reflect_r1.readers.rows import JSON_LINES, PlacedRow, as_text, named_cells, read_rows
from reflect_r1.readers.subtitles import SUBTITLE_SUFFIXES

_COLUMNS = ("id", "video", "question", "options", "answer", "start", "end", "subtitles", "subtitle_offset")
_MAX_TEXT = 100_000  # characters
_ENCODER = json.JSONEncoder(ensure_ascii=False, default=str)
_DECIMAL_COMMA = re.compile(r",(?!\d{3}$)")  # 1,234 could be either
_LETTERED = re.compile(r"\(?([A-Za-z])[.):]\s+(.+)", re.DOTALL)
_LETTER = re.compile(r"\(?([A-Za-z])[.)]?")


def read_questions(path: str | Path, video_root: str | Path | None = None) -> list[Question]:
    """Relative paths start at `video_root`, or else at the file's folder. No video is opened."""
    return _all_good(question_file_items(path, video_root), str(path))


def question_file_items(path: str | Path, video_root: str | Path | None) -> Iterator[Item]:
    return question_items(read_rows(path, "question"), str(path), Path(video_root or Path(path).parent))


def questions_from_rows(rows: Iterable[PlacedRow], source: str, video_root: Path) -> list[Question]:
    return _all_good(question_items(rows, source, video_root), source)


def typed_question(video: str | Path, question: str, options: Sequence[str], subtitles: str | Path | None) -> Question:
    """One that somebody asks, read by the rules of the file."""
    if isinstance(options, str):
        raise UserError("`options` must be a list of texts.")
    row = {"id": "ask", "video": str(video), "question": question, "options": list(options), "answer": None}
    try:
        return _question(row | {"subtitles": subtitles and str(subtitles)}, os.getcwd())
    except ValueError as error:
        raise UserError(f"{error}.") from error


def question_items(rows: Iterable[PlacedRow], source: str, video_root: Path) -> Iterator[Item]:
    """A question for each row, or what is wrong with it. Rows that are already items pass through."""
    root, places, answered = os.path.abspath(video_root), dict[str, str](), None
    for place, row in rows:
        if isinstance(row, Caption | LeftOut):
            yield row
            continue
        try:
            question = _question(row, root)
            if answered == (question.answer is None):
                raise ValueError("either every row must have an answer, or none")
            if question.id in places:
                raise ValueError(f"the id {question.id!r} is already used at {places[question.id]}")
        except ValueError as error:
            yield LeftOut(BAD_ROW, f"{source}, {place}", str(error))
        else:
            places[question.id], answered = place, question.answer is not None
            yield question


def _all_good(items: Iterable[Item], source: str) -> list[Question]:
    questions = []
    for item in items:
        if not isinstance(item, Question):
            raise UserError(str(item))
        questions.append(item)
    if not questions:
        raise UserError(f"{source}: has no questions.")
    return questions


def write_questions(questions: Iterable[Question], path: Path) -> int:
    """As JSON Lines, and returns how many. Paths are relative, so that the file and the videos can move together."""
    require_json_lines(path)
    folder, count = os.path.abspath(path.parent), 0
    with write_whole(path) as file:
        for question in questions:
            row = {name: value for name in _COLUMNS if (value := getattr(question, name)) or name == "answer"}
            row |= {name: relative_path(row[name], folder) for name in ("video", "subtitles") if name in row}
            file.write(_ENCODER.encode(row | question.tags) + "\n")
            count += 1
    return count


def require_json_lines(output: Path) -> None:
    if output.suffix.lower() not in JSON_LINES:
        raise UserError(f"{output}: is written as JSON Lines, so its name must end in .jsonl.")


def relative_path(path: str, folder: str) -> str:
    """Both are absolute."""
    parent, _, name = path.rpartition(os.sep)
    relative = _relative_folder(parent or os.sep, folder) + name
    return f".{os.sep}{relative}" if relative.startswith("~") else relative


@lru_cache(4096)
def _relative_folder(parent: str, folder: str) -> str:
    return "" if parent == folder else os.path.relpath(parent, folder) + os.sep


def _question(row: Any, video_root: str) -> Question:
    if not isinstance(row, dict):
        raise ValueError("expected an object with id, video, question and answer")
    columns = named_cells(row)
    cells = {name: it for name, it in columns.items() if it is not None and not (type(it) is str and not it.strip())}
    # Only an explicit null hides the answer, so that a misspelt column is not taken for a test set.
    for column in ("id", "video", "question", *["answer"] * (columns.get("answer", "") is not None)):
        if column not in cells:
            raise ValueError(f"`{column}` is missing or empty")
    options, option_columns = _options(cells)
    start, end = read_span(cells)
    question = Question(
        id=as_text(cells["id"], "id"),
        video=absolute_path(as_text(cells["video"], "video"), video_root),
        question=as_text(cells["question"], "question"),
        options=options,
        answer=_plain_letter(cells.get("answer"), len(options)),
        start=start,
        end=end,
        tags={name: it for name, it in columns.items() if name not in _COLUMNS and name not in option_columns},
        subtitles=absolute_path(as_text(cells["subtitles"], "subtitles"), video_root) if "subtitles" in cells else None,
        subtitle_offset=_seconds(cells, "subtitle_offset", least=-math.inf) or 0.0,
    )
    _check_limits(question)
    if question.subtitles and not question.subtitles.lower().endswith(SUBTITLE_SUFFIXES):
        raise ValueError(f"`subtitles` must name a file that ends in {', '.join(SUBTITLE_SUFFIXES)}")
    if question.answer or "answer" not in cells:
        return question
    return replace(question, answer=_answer(cells["answer"], question))


def _check_limits(question: Question) -> None:
    text = "".join((question.id, question.video, question.question, *question.options))
    if len(text) > _MAX_TEXT:
        raise ValueError(f"the question with its options has {len(text):,} characters, and the limit is {_MAX_TEXT:,}")
    try:
        text.encode()
    except UnicodeEncodeError as error:  # as from a terminal or a file name in another encoding
        raise ValueError(f"{text[max(0, error.start - 30) : error.end]!a} is not UTF-8 text") from None
    if too_deep(question.tags):
        raise ValueError(f"a tag is nested more than {MAX_NESTING} deep")


def read_span(cells: Mapping[str, Any]) -> tuple[float, float | None]:
    start, end = _seconds(cells, "start") or 0.0, _seconds(cells, "end")
    if end is not None and end <= start:
        raise ValueError(f"`end` ({end:g}) is not after `start` ({start:g})")
    return start, end


def letter_of_text(answer: Any, options: Sequence[str]) -> str:
    """For published formats whose answer is an option's text, which may itself look like a letter."""
    if (text := as_text(answer, "answer")) not in options:
        raise ValueError(f"the answer {text!r} is not among the options")
    return option_letter(options.index(text), "answer")


def option_letter(index: Any, column: str) -> str:
    """For published formats, which count options from 0."""
    text = as_text(index, column).removesuffix(".0")
    if not text.isdecimal() or int(text) >= len(ascii_uppercase):
        raise ValueError(f"`{column}` is {index!r}, which is no option's number")
    return ascii_uppercase[int(text)]


def split_options(lines: Any) -> list[str]:
    """Lines such as "A) a cup". One without a letter continues the option before it."""
    return re.split(r"\n\s*(?=\(?[A-Z]\)\s)", as_text(lines, "options"))


@lru_cache(256)
def absolute_path(path: str, root: str) -> str:
    return os.path.normpath(os.path.join(root, os.path.expanduser(path)))


def _options(cells: dict[str, Any]) -> tuple[tuple[str, ...], list[str]]:
    """The options without letters, and the lettered columns that they came from."""
    columns: list[str] = []
    values = cells.get("options")
    if values is None:
        # Single letters past H are more likely tags, such as x or n, unless the options run on to them.
        prefix = "option_" if "option_a" in cells else ""
        columns = [letter for letter in ascii_lowercase if prefix + letter in cells]
        run = sum(column == letter for column, letter in zip(columns, ascii_lowercase, strict=False))
        if columns[run:] and columns[run] <= "h":
            raise ValueError(f"option {ascii_uppercase[run]} is empty, but {columns[run].upper()} is not")
        values = [cells[prefix + letter] for letter in columns[:run]]
        columns = [prefix + letter for letter in ascii_lowercase[: max(run, 8)]]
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


def _plain_letter(value: Any, options: int) -> str | None:
    letter = _LETTER.fullmatch(value.strip()) if isinstance(value, str) else None
    return letter[1].upper() if letter and letter[1].upper() in ascii_uppercase[:options] else None


def _answer(value: Any, question: Question) -> str:
    text = as_text(value, "answer")
    if not question.options:
        if re.fullmatch("[A-E]", text) and any(re.search("option|choice|candidate", it) for it in question.tags):
            raise ValueError(f"the answer is {text}, but there is no `options` list and no column A, B and so on")
        return text
    letters = letters_saying(text, question)
    if _could_be_an_index(value, text, letters, len(question.options)):
        raise ValueError(f"the answer {text} could count from 0 or from 1; give the option's letter")
    if letters:
        return letters[0]
    if (lettered := _LETTERED.fullmatch(text)) and lettered[1].upper() in letters_saying(lettered[2], question):
        return lettered[1].upper()
    raise ValueError(f"the answer {text!r} is neither a letter from A to {max(question.choices)} nor an option's text")


def _could_be_an_index(value: Any, text: str, letters: Sequence[str], options: int) -> bool:
    if not letters:
        return not isinstance(value, str) or text.isdigit()
    return not isinstance(value, str) and value in range(options + 1)


def _seconds(cells: Mapping[str, Any], column: str, least: float = 0.0) -> float | None:
    if column not in cells:
        return None
    try:
        seconds = float(_DECIMAL_COMMA.sub(".", as_text(cells[column], column)))
    except ValueError:
        seconds = math.nan
    if not math.isfinite(seconds) or seconds < least:
        raise ValueError(f"`{column}` is {cells[column]!r}; give seconds, such as 12.5")
    return seconds
