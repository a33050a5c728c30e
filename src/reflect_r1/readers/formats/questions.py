"""The user's own question file."""

from reflect_r1.readers.format import Format
from reflect_r1.readers.questions import read_questions

FORMAT = Format(read_questions, files=("*.jsonl", "*.json", "*.csv", "*.parquet"))
