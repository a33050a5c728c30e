import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scripts import write_lines

from reflect_r1.errors import UserError
from reflect_r1.protocol.questions import Question
from reflect_r1.readers.questions import read_questions

ROW = {
    "id": "007",
    "video": "v/a.mp4",
    "question": "Café?",
    "options": ["None", "NA", "1, 2"],
    "answer": "B",
    "Kind": "x",
}
CSV = 'id,video,question,A,B,C,answer,Kind\n007,v/a.mp4,Café?,None,NA,"1, 2",B,x\n'


def expected(folder):
    return [Question("007", str(folder / "v/a.mp4"), "Café?", ("None", "NA", "1, 2"), "B", tags={"kind": "x"})]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("q.jsonl", json.dumps(ROW)),
        ("q.JSONL", f"\ufeff\r\n{json.dumps(ROW)}\r\n\r\n"),
        ("q.json", json.dumps([ROW], indent=2)),
        ("q.jsonl", json.dumps(ROW | {"options": ["A. None", "B. NA", "C. 1, 2"], "answer": "b"})),
        ("q.jsonl", json.dumps(ROW | {"answer": "na"})),
        ("q.jsonl", json.dumps(ROW | {"answer": "(B) NA", "start": None, "end": ""})),
        ("q.csv", CSV),
        ("q.csv", "\ufeffMy questions,,\n\n" + CSV.replace("\n", "\r\n") + ",,,,\n"),
        ("q.csv", " ID ;Video;QUESTION;a;b;c;d;Answer;Kind\n007;v/a.mp4;Café?;None;NA;1, 2;;B;x"),
    ],
)
def test_files_as_people_save_them(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    assert read_questions(tmp_path / name) == expected(tmp_path)


def test_parquet_and_a_video_root(tmp_path):
    pq.write_table(pa.Table.from_pylist([ROW]), tmp_path / "q.parquet")
    assert read_questions(tmp_path / "q.parquet", tmp_path / "root") == expected(tmp_path / "root")


def test_free_text_numbers_and_initials(tmp_path):
    rows = [
        {"id": 1, "video": "a", "question": "?", "answer": "a cup", "start": "1.5", "end": 3},
        ROW | {"options": [3, 1, 2], "answer": "2"},
        ROW | {"id": "3", "options": ["A. Lincoln", "G. Washington"]},
    ]
    free, counted, named = read_questions(write_lines(tmp_path / "q.jsonl", rows))
    assert (free.id, free.options, free.answer, free.start, free.end) == ("1", (), "a cup", 1.5, 3)
    assert counted.answer == "C"
    assert named.options == ("A. Lincoln", "G. Washington")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"answer": 1}, "from 0 or from 1"),
        ({"answer": "1"}, "from 0 or from 1"),
        ({"answer": "D"}, "neither a letter from A to C"),
        ({"answer": "A. NA"}, "neither a letter"),
        ({"video": " "}, "`video` is missing"),
        ({"id": "007"}, "already used at line 1"),
        ({"options": "A. x B. y"}, "must be a list"),
        ({"options": ["x", ""]}, "none of them empty"),
        ({"options": None, "choices": ["x", "y"]}, "no `options` list"),
        ({"options": None, "A": "x", "C": "y"}, "option B is empty"),
        ({"start": 5, "end": 2}, "not after"),
        ({"start": "1,500"}, "give seconds"),
    ],
)
def test_a_bad_row_names_file_line_and_cause(tmp_path, change, cause):
    with pytest.raises(UserError, match=rf"q\.jsonl, line 2: .*{cause}"):
        read_questions(write_lines(tmp_path / "q.jsonl", [ROW, ROW | {"id": "2"} | change]))


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("q.jsonl", b"\n{oops", "line 2: not valid JSON"),
        ("q.jsonl", b"", "no questions"),
        ("q.json", b"{}", "list of objects"),
        ("q.csv", CSV.encode("cp1252"), "not UTF-8"),
        ("q.csv", CSV.replace('"', "").encode(), "line 2: more cells than columns"),
        ("q.csv", CSV.replace('2"', "2").encode(), "not valid CSV"),
        ("q.csv", CSV.replace("Kind", "a").encode(), "appears twice"),
        ("q.csv", b"a,b\n1,2", "no header row"),
        ("q.parquet", b"text", "cannot be read as Parquet"),
        ("q.xlsx", b"", "expected a .jsonl"),
    ],
)
def test_a_bad_file_is_named(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UserError, match=f"{name}.*{cause}"):
        read_questions(tmp_path / name)
