"""Checking, splitting and mixing question sets."""

import shutil
from collections import Counter
from dataclasses import replace
from pathlib import Path

import av
import layouts
import pytest
import yaml
from PIL import Image
from scripts import refusal, reported, row_of, write_lines

from reflect_r1.cli.main import main
from reflect_r1.curation.check import letter_skew
from reflect_r1.curation.mix import read_recipe
from reflect_r1.errors import UserError
from reflect_r1.readers.questions import read_questions
from reflect_r1.training.data import check_videos
from reflect_r1.video.files import same_videos


def rows_about(videos, each=1):
    return [
        {"id": f"{video}/{n}", "video": video, "question": f"{n}?", "options": ["x", "y"], "answer": "AB"[n % 2]}
        for video in videos
        for n in range(each)
    ]


def cut_off_copy(source, path):
    """Half of a download, of a file that has its index first."""
    with av.open(source) as whole, av.open(path, "w", options={"movflags": "faststart"}) as copy:
        stream = copy.add_stream_from_template(whole.streams.video[0])
        for packet in filter(lambda it: it.size, whole.demux(video=0)):
            packet.stream = stream
            copy.mux(packet)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])


@pytest.mark.parametrize("processes", [1, 2])
def test_check_names_every_fault_and_keeps_the_rest(processes, questions, videos, tmp_path, capsys):
    (tmp_path / "text.mp4").write_text("no video")
    cut_off_copy(videos[0], tmp_path / "half.mp4")
    shutil.copy(videos[0], tmp_path / "copy.mp4")
    benchmark = layouts.nextqa(tmp_path / "bench", videos[1])
    changes = {
        "sound": {},
        "part": {"start": 1, "end": 3, "source": "<b>$x^$"},
        "missing_video": {"video": "gone.mp4"},
        "unreadable_video": {"video": "text.mp4"},
        "half": {"video": "half.mp4"},
        "span_past_the_end": {"start": 7},
        "unreadable_subtitles": {"question": "Who?", "subtitles": "gone.srt"},
        "duplicate": {
            "video": "copy.mp4",
            "question": "what falls? ",
            "options": ["a pen", "a hat", "A cup"],
            "answer": "C",
        },
        "conflicting_answers": {"question": "Why?"},
        "other": {"question": "Why?", "answer": "B"},
        "answer_is_repeated": {"options": ["x", "x", "y"]},
        "video_in_benchmark": {"video": videos[1]},
        "bad_row": {"answer": "F"},
        "second_bad_row": {"answer": ""},
    }
    data = write_lines(tmp_path / "q.jsonl", [row_of(questions[0]) | {"id": id} | it for id, it in changes.items()])
    command = ("check", data, "--against", f"nextqa={benchmark}", "--num_proc", processes)
    message = refusal(capsys, main, "data", *command)
    assert "12 fault(s)" in message and "q.jsonl, line 13: the answer 'F'" in message and "is cut off" in message

    report = reported(capsys, *command, "--output", tmp_path / "ok.jsonl", "--plot", tmp_path / "f" / "8.png")
    twice = {"unreadable_video": 2, "conflicting_answers": 2, "bad_row": 2}
    assert (
        report["faults"]
        == dict.fromkeys(changes.keys() - {"sound", "part", "half", "other", "second_bad_row"}, 1) | twice
    )
    assert report["seconds"] == {"mean": 5.5, "median": 6, "max": 6} and report["sources"] == {"q": 11, "<b>$x^$": 1}
    assert [it.id for it in read_questions(tmp_path / "ok.jsonl")] == ["sound", "part"]
    assert Image.open(tmp_path / "f" / "8.png").size == (1500, 540)
    assert reported(capsys, "check", tmp_path / "ok.jsonl")["faults"] == {}


def test_check_reads_traces_and_real_footage(data_files, clips, tmp_path, capsys):
    assert reported(capsys, "check", data_files["sft"])["traces"] == 3
    videos = [str(it) for it in clips.iterdir() if it.suffix != ".md"]
    report = reported(capsys, "check", write_lines(tmp_path / "q.jsonl", rows_about(videos)))
    assert (report["videos"], report["faults"], report["seconds"]["max"]) == (7, {}, 139.4)


def test_a_run_names_a_span_past_the_end(questions):
    with pytest.raises(UserError, match=r"question q0: .*nothing at 6 s"):
        check_videos([replace(questions[0], start=6), questions[1]])


def test_skew_allows_for_the_number_of_options(questions):
    def skewed(*groups):
        return letter_skew([replace(questions[0], options=tuple(of), answer=it) for of, its in groups for it in its])

    assert not skewed(("xy", "AB" * 200), ("vwxyz", "ABCDE" * 20))["skewed"]
    assert not skewed(("wxyz", "AAB"))["skewed"]
    assert skewed(("wxyz", "AABCD" * 100))["skewed"]


def test_the_same_video_under_other_names(tmp_path, videos):
    ids = ["a/ytb_-abcDEF1234.mp4", "b/-abcDEF1234.mkv", "a/0001/2574374895.mp4", "2574374895.mp4", "x/AB12C.mp4"]
    copy = str(shutil.copy(videos[0], tmp_path / "AB12C.mp4"))
    same = same_videos([*ids, copy, *videos, "a/video.mp4", "b/video.mp4"])
    assert [ids[0], ids[0], ids[2], ids[2], ids[4], ids[4], ids[4], videos[1], "a/video.mp4", "b/video.mp4"] == list(
        same.values()
    )


def test_no_video_is_on_two_sides_of_a_split(tmp_path, capsys):
    names = [f"{number}.mp4" for number in range(20)]
    for number, name in enumerate(names):
        (tmp_path / name).write_text(str(number // 2))  # each is there under two names
    data = write_lines(tmp_path / "q.jsonl", rows_about(names, 3))
    command = ("split", data, "--output_dir", tmp_path / "parts", "--test", 0.2)
    assert reported(capsys, *command, "--validation", 0.1) == {"train": 42, "test": 12, "validation": 6}
    parts = [read_questions(it) for it in (tmp_path / "parts").iterdir()]
    assert sorted(content for it in parts for content in {Path(q.video).read_text() for q in it}) == list("0123456789")
    assert "--overwrite" in refusal(capsys, main, "data", *command)
    assert reported(capsys, *command, "--overwrite", "--test", 0.99) == {"train": 6, "test": 54}
    assert len(list((tmp_path / "parts").iterdir())) == 2
    write_lines(tmp_path / "q.jsonl", rows_about(names[:2]))
    assert "there are 1" in refusal(capsys, main, "data", *command, "--overwrite")


def test_mixing_keeps_shares_and_leaves_out_repeats_and_benchmarks(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, each in {"big": 100, "small": 20}.items():
        write_lines(Path(f"{name}.jsonl"), rows_about([f"{name}.mp4"], each))
    write_lines(Path("mid.jsonl"), [*rows_about(["mid.mp4"], 60), *rows_about(["big.mp4", "DE34F.mp4"], 5)])
    write_lines(Path("bench.jsonl"), rows_about(["elsewhere/DE34F.mp4"]))
    sources = {
        "big": {"data": "big.jsonl", "share": 0.6},
        "mid": {"data": "mid.jsonl"},
        "small": {"data": "small.jsonl"},
    }
    Path("a.yaml").write_text(yaml.safe_dump({"size": 100, "sources": sources, "exclude": ["bench.jsonl"]}))
    report = reported(capsys, "mix", "a.yaml", "--output", "pool.jsonl")
    assert report["left_out"] == {"duplicate": 5, "video_in_benchmark": 5}
    assert Counter(it.tags["source"] for it in read_questions("pool.jsonl")) == {"big": 60, "mid": 30, "small": 10}
    assert "big has 100 of 108. These shares allow a `size` of 166" in refusal(
        capsys, main, "data", "mix", "a.yaml", "--size", 180, "--output", "more.jsonl"
    )

    Path("b.yaml").write_text("size: 9\npool: pool.jsonl\nsources: {big: {share: 0.5}, small: {share: 0.5}}")
    assert reported(capsys, "mix", "b.yaml", "--output", "b.jsonl")["sources"] == {"big": 5, "small": 4}
    Path("b.yaml").write_text("extends: a.yaml\nsources: {big: {data: big.jsonl, share: 0.5}}")
    assert "b.yaml: the shares add up to 0.5" in refusal(capsys, main, "data", "mix", "b.yaml", "--output", "c.jsonl")


@pytest.mark.parametrize(("name", "size"), [("cot_90k", 60_000), ("rl_pool", 120_000), ("rl_30k", 30_000)])
def test_the_recipes_have_appendix_c_shares(name, size):
    recipe = read_recipe(Path(f"data/{name}.yaml"))
    assert (recipe.size, [it.share for it in recipe.sources.values()]) == (size, [0.485, 0.273, *[None] * 4])
