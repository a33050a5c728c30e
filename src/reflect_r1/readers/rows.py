"""Rows of a JSON Lines, JSON, CSV or Parquet file, each with its place for error messages."""

import csv
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import ijson

from reflect_r1.errors import UserError
from reflect_r1.files import bounded_lines, numbered_lines, open_text, parse_json, read_json

PlacedRow = tuple[str, Any]
JSON_LINES = (".jsonl", ".ndjson")


def read_rows(path: str | Path, key_column: str) -> Iterator[PlacedRow]:
    """`key_column` is a column that the file must have. In a CSV file it marks the header."""
    suffix = Path(path).suffix.lower()
    if suffix in JSON_LINES:
        return ((f"line {number}", parse_json(line, path, number)) for number, line in numbered_lines(path))
    if suffix == ".json":
        return _json_rows(path)
    if suffix in (".csv", ".tsv"):
        return _csv_rows(path, key_column)
    if suffix == ".parquet":
        return _parquet_rows(path)
    raise UserError(f"{path}: expected a .jsonl, .json, .csv or .parquet file.")


def first_row(path: Path) -> dict[str, Any]:
    """Of a JSON Lines file, to tell what kind it is. If it is no such file, whoever reads it will say so."""
    with suppress(UserError, StopIteration):
        if path.suffix.lower() in JSON_LINES and isinstance(row := next(read_rows(path, ""))[1], dict):
            return row
    return {}


def streamed_rows(path: Path, key_column: str) -> Iterator[tuple[int | str, str, Any]]:
    """`read_rows` for files too large to hold, with each row's number from 0, or its key if the JSON is one object."""
    if path.suffix.lower() != ".json":
        yield from ((number, *row) for number, row in enumerate(read_rows(path, key_column)))
        return
    with open_text(path) as file:
        keyed = file.read(4096).lstrip().startswith("{")
        file.seek(0)
        content = ijson.from_iter(iter(lambda: file.read(2**16).encode(), b""))
        rows = (
            ijson.kvitems(content, "", use_float=True)
            if keyed
            else enumerate(ijson.items(content, "item", use_float=True))
        )
        place = "its start"
        try:
            for key, row in rows:
                yield key, (place := f"key {key}" if keyed else f"item {key + 1}"), row
        except ijson.JSONError as error:
            cause = " ".join(str(error).partition("(right here)")[0].split())
            raise UserError(f"{path}: not valid JSON, or cut off, after {place} ({cause}).") from error


class AnyCase(dict[str, Any]):
    """A row whose columns are found whatever their case and spacing."""

    def __init__(self, row: Any) -> None:
        if not isinstance(row, dict):
            raise TypeError("expected an object")
        super().__init__(named_cells(row))

    def __missing__(self, name: str) -> Any:
        if name not in self:
            raise KeyError(name)
        return self[column_name(name)]

    def __contains__(self, name: object) -> bool:
        return super().__contains__(column_name(str(name)))

    def get(self, name: str, default: Any = None) -> Any:
        return super().get(column_name(name), default)


def converted_rows(path: str | Path, convert: Callable[[int, dict[str, Any]], Any]) -> Iterator[PlacedRow]:
    """Rows of a published format. `convert` gets each with its number from 0, and may read any field."""
    for number, (place, row) in enumerate(read_rows(path, "question")):
        try:
            yield place, convert(number, AnyCase(row))
        except (KeyError, TypeError, ValueError) as error:
            raise UserError(f"{path}, {place}: {misfit(error)}.") from error


def misfit(error: Exception) -> str:
    """What it means that reading a published row raised this."""
    return f"`{error.args[0]}` is missing" if isinstance(error, KeyError) else f"not a row of this format ({error})"


@lru_cache(1024)
def column_name(name: str) -> str:
    return "_".join(name.lower().split())


def named_cells(row: dict[str, Any]) -> dict[str, Any]:
    cells = {column_name(name): value for name, value in row.items()}
    if len(cells) < len(row):
        names = list(map(column_name, row))
        raise ValueError(f"the column {max(names, key=names.count)!r} appears twice")
    return cells


def as_text(value: Any, column: str) -> str:
    """Text, or a number as it was typed. Raises `ValueError` for anything else."""
    if type(value) is str:
        return value.strip()
    if isinstance(value, bool) or not isinstance(value, str | int | float) or value != value:
        raise ValueError(f"`{column}` must be text, not {value!r}")
    return str(value).strip()


def _json_rows(path: str | Path) -> Iterator[PlacedRow]:
    rows = read_json(path)
    if not isinstance(rows, list):
        raise UserError(f"{path}: expected a list of objects.")
    return ((f"item {number}", row) for number, row in enumerate(rows, 1))


def _csv_rows(path: str | Path, key_column: str) -> Iterator[PlacedRow]:
    with open_text(path) as file:
        yield from _csv_cells(bounded_lines(file, path), key_column, path)


def _csv_cells(lines: Iterator[str], key_column: str, path: str | Path) -> Iterator[PlacedRow]:
    skipped, delimiter, header = _find_header(lines, key_column, path)
    named = [column_name(name) for name in header if name.strip()]
    if len(set(named)) < len(named):
        raise UserError(f"{path}, line {skipped}: the column {max(named, key=named.count)!r} appears twice.")
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        for cells in reader:
            place = f"line {skipped + reader.line_num}"
            if any(cell.strip() for cell in cells[len(header) :]):
                raise UserError(f"{path}, {place}: more cells than columns. Quote text that holds {delimiter!r}.")
            if any(cell.strip() for cell in cells):
                yield place, {name: cell for name, cell in zip(header, cells, strict=False) if name.strip()}
    except csv.Error as error:
        raise UserError(f"{path}, line {skipped + reader.line_num}: not valid CSV ({error}).") from error


def _find_header(lines: Iterator[str], key_column: str, path: str | Path) -> tuple[int, str, list[str]]:
    """Spreadsheets may put a title above the header, and choose the delimiter by locale."""
    for number, line in enumerate(lines, 1):
        for delimiter in ",;\t":
            cells = next(csv.reader([line[: csv.field_size_limit()]], delimiter=delimiter, skipinitialspace=True), [])
            if len(cells) > 1 and key_column in map(column_name, cells):
                return number, delimiter, cells
    raise UserError(f"{path}: no header row with a `{key_column}` column.")


def _parquet_rows(path: str | Path) -> Iterator[PlacedRow]:
    import pyarrow.parquet  # slow to import, and only this format needs it

    try:
        rows = (row for batch in pyarrow.parquet.ParquetFile(path).iter_batches(4096) for row in batch.to_pylist())
        yield from ((f"row {number}", row) for number, row in enumerate(rows, 1))
    except (OSError, pyarrow.ArrowException) as error:
        raise UserError(f"{path}: cannot be read as Parquet ({error}).") from error
