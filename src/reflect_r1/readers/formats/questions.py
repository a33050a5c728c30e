"""The user's own question file."""

from reflect_r1.readers.format import Format
from reflect_r1.readers.questions import question_file_items

FORMAT = Format(question_file_items, files=("*.jsonl", "*.json", "*.csv", "*.parquet"), strict=True)
