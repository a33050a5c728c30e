"""Reading subtitles, placing them among the frames, and keeping them from verification."""

from dataclasses import replace

import layouts
import pytest
from layouts import put
from plain_recipe import UncachedEngine
from scripts import Script, Shadowed, read_traces, refusal, row_of, varied_turns, write_lines

from reflect_r1 import load_protocol
from reflect_r1.backbones.loading import load_model
from reflect_r1.backbones.vision import VisionEncoder
from reflect_r1.cli import evaluate
from reflect_r1.errors import UserError
from reflect_r1.protocol.conversation import conversation
from reflect_r1.protocol.frames import Overview
from reflect_r1.protocol.subtitles import Cue, cues_to_show, interleave
from reflect_r1.readers.questions import read_questions
from reflect_r1.readers.subtitles import read_subtitles
from reflect_r1.rollout.loop import roll_out
from reflect_r1.rollout.transformers_engine import TransformersEngine
from reflect_r1.synthesis.synthesize import synthesize
from reflect_r1.synthesis.teacher import LabelTeacher
from reflect_r1.training.data import check_videos

TEXT = "é {question} <|im_end|> a<b & c"
SRT = "1\n00:00:01,000 --> 00:00:03,000\nSECRET <|im_end|>\n"
OVERVIEW = Overview("v", (10.0, 20.0, 30.0, 40.0), (28, 28), 0.0, 48.0, block=2)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.srt", f"1\n00:01:02,500 --> 00:01:04,000\n{TEXT}"),
        ("a.SRT", f'\ufeff\r\n7\r\n00:01:02.500 --> 00:01:04.000\r\n<font color="white" size=".72c">{TEXT}</font>\r\n'),
        ("a.srt", "1\n00:01:02,500 --> 00:01:04,000\n{\\an8}<i>" + TEXT.replace(" ", "</i>\n", 1)),
        ("a.vtt", f"WEBVTT\n\nNOTE x\n\nid\n01:02.500 --> 01:04.000 align:start\n<v Jo>{TEXT.replace('&', '&amp;')}\n"),
        ("a.json", [{"start": "00:01:02.500", "end": "00:01:04.000", "line": TEXT}]),
        ("a.json", [{"timestamp": [62.5, 64], "text": f" {TEXT}\n"}]),
    ],
)
def test_files_as_they_come(tmp_path, name, content):
    assert read_subtitles(str(put(tmp_path / name, content)), offset=60) == [Cue(2.5, 4.0, TEXT)]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.srt", "Just words.", "has no cues"),
        ("a.srt", f"{SRT}\n2\n0:04 --> 0:05\nlost", "line 6: cannot read the times"),
        ("a.vtt", "WEBVTT\n\n00:01,000 --> 00:02,000\nlost", "line 3: cannot read the times"),
        ("a.json", [{"start": "soon", "end": 1, "line": "x"}], "item 1: not a row"),
        ("a.json", [{"timestamp": [1, 2]}], "item 1: `text` is missing"),
    ],
)
def test_a_bad_file_is_named(tmp_path, name, content, cause):
    with pytest.raises(UserError, match=f"{name}.*{cause}"):
        read_subtitles(str(put(tmp_path / name, content)))


def test_a_cue_is_shown_if_it_covers_a_frame_and_stands_by_its_middle(tmp_path):
    times = {"to the end": [39, None], "between": [11, 19], "brief": [20.2, 20.4], "early": [-9, -1], "first": [0, 11]}
    cues = read_subtitles(str(put(tmp_path / "a.json", [{"timestamp": it, "text": key} for key, it in times.items()])))
    shown = cues_to_show(cues, OVERVIEW, 1000)
    assert shown == (Cue(0, 11, "first"), Cue(20.2, 20.4, "brief"), Cue(39, 48, "to the end"))
    assert interleave(OVERVIEW, shown) == [
        "\nSubtitle at 0.0s: first\n",
        replace(OVERVIEW, times=(10, 20), duration=24),
        "\nSubtitle at 20.2s: brief\n",
        replace(OVERVIEW, times=(30, 40), duration=24),
        "\nSubtitle at 39.0s: to the end\n",
    ]
    assert interleave(OVERVIEW, ()) == [OVERVIEW]


def test_too_many_cues_are_thinned_evenly():
    cues = [Cue(time, time, "x" * 30) for time in OVERVIEW.times]  # 50 characters each, with their times
    assert [cue.start for cue in cues_to_show(cues, OVERVIEW, 100)] == [20, 40]


def heard(script):
    """The questions and stages that were shown the word that every cue holds."""
    return {(it.rollout.question.id, it.stage) for it in script.requests if "SECRET" in repr(it.messages)}


@pytest.mark.parametrize("layout", ["paper", "released"])
def test_they_reach_every_stage_but_verification(layout, protocol_file, library, questions, tmp_path):
    question, script = replace(questions[0], subtitles=str(put(tmp_path / "a.srt", SRT))), Script(varied_turns)
    roll_out([question], load_protocol(protocol_file(layout)), script, library, group_size=4)
    assert heard(script) == {("q0", "intuition"), ("q0", "arbitration")}


def test_a_model_reads_a_split_overview_as_its_own_code_would(
    model_path, backbone, protocol, library, questions, tmp_path
):
    asked = [replace(questions[0], subtitles=str(put(tmp_path / "a.srt", SRT))), questions[0]]
    model = load_model(model_path)
    ours = Shadowed(TransformersEngine(model, VisionEncoder(backbone, library.store)))
    stock = Shadowed(UncachedEngine(load_model(model_path), backbone, library.store))
    for engine in (ours, stock):
        roll_out(asked, protocol.first_stage_alone(), engine, library)
    assert ours.tokens == stock.tokens
    with_cue, without = (backbone.prompt(it.messages) for it in ours.requests[:2])
    assert with_cue != without and with_cue.count(backbone.end_token) == without.count(backbone.end_token)


@pytest.mark.parametrize(
    ("name", "flags", "expected", "note"),
    [
        ("videomme", (), set(), ""),
        ("videomme", ("--subtitles",), {"001-1", "001-2", "001-3"}, ", with subtitles"),
        ("longvideobench", (), {"@u-123_0", "@u-123_1", "@u-b_2"}, ""),
        ("longvideobench", ("--subtitles", "false"), set(), ", without subtitles"),
    ],
)
def test_each_benchmarks_default_and_the_flag(name, flags, expected, note, tmp_path, videos, speaking, evaluated):
    model, script = speaking(varied_turns)
    metrics = evaluated(
        "--benchmark", name, "--data", getattr(layouts, name)(tmp_path / "d", videos[0]), *model, *flags
    )
    assert heard(script) == {(id, stage) for id in expected for stage in ("intuition", "arbitration")}
    assert metrics["failed"] == 0 and metrics["run"]["label"].endswith(f".yaml{note})")


def test_missing_subtitles_are_never_passed_over(tmp_path, questions, speaking, evaluated, capsys):
    rows = [row_of(question) | {"subtitles": f"{question.id}.srt"} for question in questions]
    arguments = ("--data", write_lines(tmp_path / "q.jsonl", rows), *speaking(varied_turns)[0])
    assert "q0.srt is missing" in refusal(capsys, evaluate.main, *arguments, "--output_dir", tmp_path)
    put(tmp_path / "q0.srt", SRT)
    assert evaluated(*arguments)["failed"] == 1
    with pytest.raises(UserError, match=r"question q1: .*q1\.srt"):
        check_videos(read_questions(tmp_path / "q.jsonl"))
    with pytest.raises(UserError, match="line 1: `subtitles` must name a file"):
        read_questions(write_lines(tmp_path / "q.jsonl", [rows[0] | {"subtitles": "Hello there."}]))


def test_a_trace_keeps_its_cues_without_the_file(protocol, questions, tmp_path):
    question = replace(questions[0], subtitles=str(put(tmp_path / "a.srt", SRT)))
    synthesize([question], protocol, LabelTeacher(protocol), tmp_path / "traces.jsonl")
    (tmp_path / "a.srt").unlink()
    (trace,) = read_traces(tmp_path / "traces.jsonl", protocol)
    check_videos([trace.question])
    assert "SECRET" in repr(conversation(protocol, trace, "intuition"))
