"""Each benchmark through evaluate.py, on files in its published layout. The figures are worked out by hand."""

import json
import shutil
import tarfile
from collections import Counter
from pathlib import Path

import layouts
import pytest
from layouts import put
from pytest import approx
from scripts import answer, call, call_with, refusal, write_lines

from reflect_r1.cli import evaluate
from reflect_r1.cli.main import main
from reflect_r1.readers.format import format_named
from reflect_r1.readers.questions import read_questions
from reflect_r1.readers.sources import read_source


def read(name, data, **options):
    return read_source(format_named(name), str(data), **options).questions


def accuracies(metrics, tag):
    return {key: group["accuracy"] for key, group in metrics["groups"][tag].items()}


def finally_saying(words):
    """First B, then an abstention, then `words[id]` or else A."""
    return lambda rollout: {
        "intuition": [call(query="a"), answer("B")],
        "verification": [answer("I don't know")],
        "arbitration": [call(query="b"), answer(words.get(rollout.question.id, "A"))],
    }


def submitted(folder):
    return json.loads((folder / "out" / "submission.json").read_text())


def test_videomme(tmp_path, videos, speaking, evaluated, capsys):
    model, _ = speaking(finally_saying({"001-3": "A or B", "002-1": "Best answer: C"}))
    metrics = evaluated("--benchmark", "videomme", "--data", layouts.videomme(tmp_path / "d", videos[0]), *model)

    assert (metrics["accuracy"], metrics["questions"], metrics["unparsed"], metrics["failed"]) == (50, 6, 1, 0)
    assert accuracies(metrics, "duration") == approx({"short": 100 / 3, "medium": 100, "long": 50})
    assert metrics["stages"] == approx({"intuition": 100 / 6, "verification": 0, "arbitration": 50})
    assert (metrics["official"]["accuracy"], metrics["official"]["questions"]) == (60, 5)
    assert accuracies(metrics["official"], "duration") == {"short": 50, "medium": 100, "long": 50}
    assert "Official, for videomme: leaves out questions with no answer" in capsys.readouterr().out

    short, medium, _ = submitted(tmp_path)
    assert [it["response"] for it in short["questions"]] == ["A", "A", ""]
    asked = {
        "question_id": "002-1",
        "task_type": "Counting",
        "question": "What\nfalls?",
        "answer": "C",
        "response": "C",
    }
    assert medium == {"video_id": "002", "duration": "medium", "domain": "Sport", "sub_category": "Golf"} | {
        "questions": [asked | {"options": ["A. a cup.", "B. a pen.", "C. a hat.", "D. a key."]}]
    }


def test_longvideobench(tmp_path, videos, speaking, evaluated):
    model, _ = speaking(finally_saying({"@u-123_1": "a map", "@u-b_2": "F"}))
    data = layouts.longvideobench(tmp_path / "d", videos[0])
    metrics = evaluated("--benchmark", "longvideobench", "--data", data, *model)

    assert (metrics["accuracy"], metrics["unparsed"], metrics["failed"]) == (approx(400 / 7), 1, 0)
    assert accuracies(metrics, "duration_group") == {"15": 100, "60": 0, "3600": 50}
    assert accuracies(metrics, "question_category") == approx({"S2O": 200 / 3, "T2A": 100, "E3E": 50, "TOS": 0})
    assert metrics["official"]["accuracy"] == approx(425 / 7)  # a guess among four
    assert list(submitted(tmp_path).items())[:3] == [("@u-123_0", "A"), ("@u-123_1", "E"), ("@u-b_2", "")]


def test_mlvu(tmp_path, videos, speaking, evaluated):
    model, _ = speaking(finally_saying({}))
    metrics = evaluated("--benchmark", "mlvu", "--data", layouts.mlvu(tmp_path / "d", videos[0]), *model)

    assert (metrics["accuracy"], metrics["m_avg"], metrics["videos"], metrics["failed"]) == (60, 75, 2, 0)
    assert accuracies(metrics, "task") == {"1_plotQA": 50, "4_count": 100}
    assert (metrics["official"]["accuracy"], metrics["official"]["m_avg"]) == (40, 62.5)  # D, not its twin A
    assert [it["question_id"] for it in submitted(tmp_path)][-2:] == ["1_plotQA/3", "4_count/0"]


def test_nextqa(tmp_path, videos, speaking, evaluated):
    model, _ = speaking(finally_saying({"0123_1": "I don't know"}))
    metrics = evaluated("--benchmark", "nextqa", "--data", layouts.nextqa(tmp_path / "d", videos[0]), *model)

    assert (metrics["accuracy"], metrics["abstained"], metrics["failed"]) == (60, 1, 0)
    assert accuracies(metrics, "scored_type") == {"CW": 100, "CH": 0, "TN": 50, "DC": 100}
    assert accuracies(metrics, "kind") == {"causal": 50, "temporal": 50, "descriptive": 100}
    assert metrics["official"]["accuracy"] == 40
    assert submitted(tmp_path)["0123_1"] == {"prediction": -1, "answer": 4}
    assert submitted(tmp_path)["456_2"] == {"prediction": 0, "answer": 2}


def test_own_questions_by_any_tag(tmp_path, evaluated, capsys):
    tags = [{"Skill": "count", "topics": ["x", "y"]}, {"Skill": "count", "topics": ["y"]}, {"Skill": "order"}, {}]
    row = {"video": "gone.mp4", "question": "?", "options": ["x", "y"], "answer": "A", "same": 1}
    data = write_lines(tmp_path / "q.jsonl", [row | {"id": n} | it for n, it in enumerate(tags)])
    answers = write_lines(tmp_path / "p.jsonl", [{"id": n, "response": it} for n, it in enumerate("ABA")])
    arguments = ("--data", data, "--predictions", answers)

    metrics = evaluated(*arguments)
    assert list(metrics["groups"]) == ["skill", "topics"]
    assert accuracies(metrics, "skill") == {"count": 50, "order": 100, "(none)": 0}
    assert accuracies(metrics, "topics") == {"x": 100, "y": 50, "(none)": 50}
    assert list(evaluated(*arguments, "--group_by", "SAME", name="b")["groups"]) == ["same"]
    limited = evaluated(*arguments, "--limit", 2, name="c")
    assert (limited["accuracy"], limited["questions"]) == (50, 2) and limited["run"]["label"].endswith("(first 2)")
    message = refusal(capsys, evaluate.main, *arguments, "--output_dir", tmp_path / "d", "--group_by", "skil")
    assert "no question has the tag 'skil'. The tags: same, skill, topics" in message


def test_the_manuals_new_benchmark(tmp_path, evaluated, monkeypatch):
    code = Path("docs/extending.md").read_text().split("## A benchmark")[1].split("```")[1].removeprefix("python")
    monkeypatch.syspath_prepend(put(tmp_path / "my_benchmark.py", code).parent)
    rows = [{"q": "?", "choices": ["x", "y"], "gold": it, "clip": "a.mp4", "skill": it} for it in "xy"]
    put(tmp_path / "d" / "test.json", rows)
    answers = write_lines(tmp_path / "p.jsonl", [{"id": n, "response": "A"} for n in (0, 1)])
    metrics = evaluated("--benchmark", "my_benchmark:FORMAT", "--data", tmp_path / "d", "--predictions", answers)
    assert accuracies(metrics, "skill") == {"x": 100, "y": 0}


def test_a_test_set_gets_a_submission_and_no_score(tmp_path, videos, evaluated):
    rows = json.loads((layouts.longvideobench(tmp_path, videos[0]) / "lvb_val.json").read_text())
    data = put(tmp_path / "test.json", [{key: it[key] for key in it.keys() - {"correct_choice"}} for it in rows])
    answers = write_lines(tmp_path / "p.jsonl", [{"id": it["id"], "response": "(b)"} for it in rows])
    metrics = evaluated("--benchmark", "longvideobench", "--data", data, "--predictions", answers)
    assert metrics["accuracy"] is None and "official" not in metrics
    assert submitted(tmp_path) == {it["id"]: "B" for it in rows}
    with pytest.raises(ValueError, match="item 2: either every row must have an answer, or none"):
        read("longvideobench", put(data, [rows[0], rows[1] | {"correct_choice": None}]))


def test_a_published_file_that_a_spreadsheet_saved_again(tmp_path, videos):
    file = layouts.nextqa(tmp_path, videos[0]) / "val.csv"
    clean, (header, rest) = read("nextqa", file), file.read_text().split("\n", 1)
    assert (
        read("nextqa", put(file, f"{header.upper().replace(',', ' , ')}\n{rest.replace('fall,4', 'fall,4.0')}"))
        == clean
    )


def test_the_hubs_tables_give_the_same_questions(tmp_path, videos):
    def essence(questions):
        return [(it.question, it.options, it.answer, Path(it.video).is_file()) for it in questions]

    data = layouts.longvideobench(tmp_path / "lvb", videos[0])
    rows = json.loads((data / "lvb_val.json").read_text())
    for row in rows:
        row |= {f"option{n}": it for n, it in zip(range(5), [*row.pop("candidates"), "N/A"], strict=False)}
    assert read("longvideobench", put(data / "validation.parquet", rows)) == read("longvideobench", data)

    original = read("nextqa", layouts.nextqa(tmp_path / "next", videos[0]))[2:3]
    row = {"video": 456, "qid": 0, "type": "TP", "question": original[0].question, "answer": 0}
    put(tmp_path / "n" / "MC" / "test-0.parquet", [row | {f"a{n}": it for n, it in enumerate(original[0].options)}])
    put(tmp_path / "n" / "NExTVideo" / "456.mp4", videos[0])
    assert essence(read("nextqa", tmp_path / "n")) == essence(original)

    row = {"video_name": "a.mp4", "task_type": "count", "question": "How\nmany?\n(A) 1\n(B) 2 (or so)\n", "answer": "B"}
    put(tmp_path / "m" / "a.mp4", videos[0])
    put(tmp_path / "m" / "mlvu" / "test-0.parquet", [row])
    assert essence(read("mlvu", tmp_path / "m")) == [("How\nmany?", ("1", "2 (or so)"), "B", True)]


def test_a_hub_id_is_downloaded_and_unpacked_only_as_far_as_needed(tmp_path, videos, local_hub, evaluated, capsys):
    (repositories, downloads), source = local_hub, layouts.longvideobench(tmp_path / "source", videos[0])
    repository = repositories["lab/lvb"] = put(tmp_path / "repo" / "lvb_val.json", "").parent
    shutil.copy(source / "lvb_val.json", repository)
    shutil.make_archive(repository / "subtitles", "zip", source, "subtitles")
    whole = Path(shutil.make_archive(tmp_path / "videos", "tar", source, "videos")).read_bytes()
    for part, content in (("aa", whole[:5001]), ("ab", whole[5001:])):
        (repository / f"videos.tar.part.{part}").write_bytes(content)

    answers = write_lines(tmp_path / "p.jsonl", [{"id": "@u-123_0", "response": "A"}])
    arguments = ("--benchmark", "longvideobench", "--predictions", answers, "--data")
    assert evaluated(*arguments, "lab/lvb")["accuracy"] == approx(100 / 7) and downloads == ["lvb_val.json"]
    read("longvideobench", "lab/lvb", video_root=source / "videos", needs_videos=True)
    assert downloads[1:] == ["subtitles.zip"]
    for question in read("longvideobench", "lab/lvb", needs_videos=True):
        assert Path(question.video).read_bytes() == (source / "videos" / Path(question.video).name).read_bytes()
        assert Path(question.subtitles).is_file()

    refused = (capsys, evaluate.main, "--output_dir", tmp_path / "none", *arguments)
    assert "lab/other: is no file or folder, and cannot be had from the Hub" in refusal(*refused, "lab/other")
    for mistyped in ("lab/lvb_val.json", "tests/lvb", "a/b/c"):
        assert f"{mistyped}: no such file or folder" in refusal(*refused, mistyped)


def test_unpacking_replaces_nothing_and_stays_in_its_folder(tmp_path, videos):
    data = layouts.videomme(tmp_path / "d", videos[0])
    shutil.make_archive(data / "videos_chunked_01", "zip", data, "data")
    (data / "data" / "long.mkv").unlink()
    (data / "data" / "-x.mp4").write_text("mine")
    assert read("videomme", data, needs_videos=True)[-1].video == str(data / "data" / "long.mkv")
    assert (data / "data" / "-x.mp4").read_text() == "mine"

    (data / "data" / "long.mkv").unlink()
    with tarfile.open(data / "more.tar", "w") as archive:
        archive.add(videos[0], "../../../outside.mp4")
    with pytest.raises(ValueError, match=r"more\.tar: cannot be unpacked"):
        read("videomme", data, needs_videos=True)
    assert not list(tmp_path.rglob("outside.mp4"))


def test_mistakes_in_naming_a_benchmark(tmp_path, videos, capsys):
    def message(name, data):
        return refusal(capsys, main, "data", "convert", data, "--format", name, "--output", tmp_path / "q.jsonl")

    lvb, nextqa = layouts.longvideobench(tmp_path / "l", videos[0]), layouts.nextqa(tmp_path / "n", videos[0])
    assert "lvb_val.json, item 1: `videoID` is missing" in message("videomme", lvb / "lvb_val.json")
    assert "`options` is missing" in message("reflect_r1", lvb / "lvb_val.json")
    assert "has no file named lvb_val.json" in message("haystack", nextqa)
    assert "Choose from clevrer, haystack" in message("lvb", lvb)
    put(nextqa / "test.csv", (nextqa / "val.csv").read_text().replace("fall,4,", "fall,-1,"))
    assert "val.csv. Name the one to use" in message("nextqa", nextqa)
    with pytest.raises(ValueError, match=r"test.csv, line 3: not a row of this format \(`answer` is '-1'"):
        read("nextqa", nextqa / "test.csv")


@pytest.mark.parametrize("name", ["videomme", "longvideobench", "nextqa", "reflect_r1"])
def test_a_converted_benchmark_has_the_same_questions(name, tmp_path, videos):
    data = getattr(layouts, name)(tmp_path / "d", videos[0])
    call_with(main, "data", "convert", data, "--format", name, "--output", tmp_path / "q.jsonl")
    converted = read_questions(tmp_path / "q.jsonl")
    assert converted == read(name, data) and all(Path(it.video).is_file() for it in converted)
    assert name != "reflect_r1" or (converted[0].options, converted[0].answer) == (("a cup\nof tea", "a pen"), "B")


def test_real_rows_of_longvideobench(samples):
    questions = read("longvideobench", samples / "longvideobench")
    assert Counter(it.answer for it in questions) == {"A": 4, "B": 8, "C": 9, "D": 5, "E": 6}
    assert Counter(len(it.options) for it in questions) == {5: 19, 4: 13}
    assert Counter(it.tags["duration_group"] for it in questions) == {15: 3, 60: 3, 600: 26}
    assert (len({it.video for it in questions}), len({it.tags["question_category"] for it in questions})) == (30, 17)
    assert sum(len(it.tags["position"]) for it in questions) == 62
    assert sum(it.subtitle_offset != 0 for it in questions) == 6
    with pytest.raises(ValueError, match="has no question of Haystack-LVBench"):
        read("haystack", samples / "longvideobench")


def test_real_rows_of_mlvu(samples, tmp_path, capsys):
    questions = {it.id: it for it in read("mlvu", samples / "mlvu")}
    assert list(Counter(it.tags["task"] for it in questions.values()).values()) == [6, 6, 4, 4, 6, 5]
    assert sum(it.answer is not None for it in questions.values()) == 28
    assert questions["6_anomaly_reco/5"].answer == "D"  # the last of two equal options
    call_with(main, "data", "convert", samples / "mlvu" / "json", "--format", "mlvu", "--output", tmp_path / "q.jsonl")
    assert json.loads(capsys.readouterr().out)["left_out"] == {"no_answer": 2, "empty_text": 2}
    converted = read_questions(tmp_path / "q.jsonl")
    assert len(converted) == 27 and all(it == questions[it.id] for it in converted)


def test_real_rows_of_nextqa(samples):
    questions = read("nextqa", samples / "nextqa")
    types = {"CH": 5, "CW": 3, "DC": 4, "DL": 4, "DO": 4, "TC": 4, "TN": 5, "TP": 3}
    assert Counter(it.tags["type"] for it in questions) == types
    assert Counter(it.answer for it in questions) == {"A": 7, "B": 5, "C": 6, "D": 6, "E": 8}
    assert len({it.video for it in questions}) == 30 and all(Path(it.video).parent.name.isdigit() for it in questions)
    assert questions[0].id == "2574374895_8" and "none" in questions[13].options
