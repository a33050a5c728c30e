"""The training sources, as they are published."""

import json
import shutil
from collections import Counter
from pathlib import Path

import layouts
import pytest
from layouts import put
from scripts import answer, call, call_with, refusal, reported, row_of, write_lines

from reflect_r1 import load_rollouts
from reflect_r1.cli import evaluate, train
from reflect_r1.cli.main import main
from reflect_r1.readers.format import format_named
from reflect_r1.readers.questions import read_questions
from reflect_r1.readers.sources import open_source


@pytest.fixture
def convert(tmp_path, capsys):
    def run(format, data, *flags):
        output = tmp_path / "out" / "q.jsonl"
        report = reported(capsys, "convert", data, "--format", format, "--output", output, "--overwrite", *flags)
        return report, read_questions(output) if report["written"] else []

    return run


def test_real_rows_of_star(samples, convert):
    report, questions = convert("star", samples / "star" / "STAR_test.json")
    assert report == {"written": 25, "videos": 11, "without_answer": 25, "left_out": {}}
    kinds = {"Interaction": 6, "Sequence": 6, "Prediction": 7, "Feasibility": 6}
    assert Counter(it.tags["type"] for it in questions) == kinds
    published = json.loads((samples / "star" / "STAR_test.json").read_text())
    assert [it.end for it in questions] == [it["end"] for it in published]
    assert [type(it["end"]) for it in published].count(int) == 1

    _, (it,) = convert("star", samples / "star" / "STAR_val.json")
    assert (it.id, Path(it.video).name, it.start, it.end) == ("Interaction_T1_3772", "WBS4I.mp4", 8.9, 15.5)
    assert it.answer == "A" and len(it.options) == 4


def test_real_rows_of_clevrer(samples, convert, tmp_path):
    report, questions = convert("clevrer", samples / "clevrer")
    assert (report["written"], report["left_out"]) == (8, {"several_right_options": 12, "no_right_option": 4})
    scenes = json.loads((samples / "clevrer" / "train-orig-small.json").read_text())
    for question in questions:
        scene = question.id.partition("_")[0]
        (right,) = [it["choice"] for it in scenes[scene]["questions"][0]["choices"] if it["answer"] == "correct"]
        assert question.choices[question.answer] == right and len(question.options) == 4
        assert question.video.endswith(f"{int(scene) // 1000 + 1:02}000/video_{int(scene):05}.mp4")
    listed = [json.loads(it) for it in (tmp_path / "out" / "q.jsonl.left_out").read_text().splitlines()]
    assert len(listed) == 16 and listed[0]["where"].endswith("train-orig-small.json, key 8995")


def test_real_rows_of_llava_video(samples, convert):
    report, questions = convert("llava_video", samples / "llava_video_178k")
    assert (report["written"], report["videos"], report["left_out"]) == (44, 3, {})
    (file,) = (samples / "llava_video_178k").rglob("*.json")
    replies = [it["value"] for row in json.loads(file.read_text()) for it in row["conversations"][1::2]]
    assert [it.answer for it in questions] == [it[0] for it in replies]
    assert Counter(len(it) == 2 for it in replies) == {True: 21, False: 23}
    assert {len(it.options) for it in questions} == {4} and sum("None" in it.options for it in questions) == 1
    assert not any(word in str((it.question, it.options)) for it in questions for word in ("<image>", "Please", "A. "))


def test_real_rows_of_panda(samples, convert):
    report, _ = convert("panda70m", samples / "panda70m")
    assert (report["written"], report["left_out"]) == (0, {"caption_only": 66})
    clips = list(open_source(format_named("panda70m"), str(samples / "panda70m")).items())
    names = {Path(it.video).stem for it in clips}
    assert (len(names), sum(it.startswith("-") for it in names)) == (22, 10)
    assert sum(it.end - it.start for it in clips) == pytest.approx(670.079)
    assert any("'" in it.text for it in clips) and all(it.text[0] not in "[\"'" for it in clips)


def test_real_odd_rows_of_benchmarks_survive_conversion(samples, convert, tmp_path):
    _, questions = convert("nextqa", samples / "nextqa")
    repeats = [it for it in questions if len(set(it.options)) < 5]
    assert len(questions) == 32 and [it.options.count(it.choices[it.answer]) for it in repeats] == [1, 1, 2]
    _, questions = convert("longvideobench", samples / "longvideobench")
    assert sum(len(set(it.options)) < len(it.options) for it in questions) == 2
    assert sum("the a hint of salt" in it.options for it in questions) == 2  # published with a newline
    assert sum(Path(it.video).name.startswith("-") for it in questions) == 2
    assert sum(it.tags["position"] != sorted(it.tags["position"]) for it in questions) == 2
    _, questions = convert("mlvu", samples / "mlvu")
    assert sum(len(set(it.options)) < 4 for it in questions) == 5


@pytest.mark.parametrize(
    ("format", "answers", "left_out"),
    [
        ("llava_video", ["B", "A", "A"], {"open_ended": 1, "caption_only": 1}),
        ("clevrer", ["2", "B"], {"several_right_options": 1, "no_right_option": 1, "only_one_option": 1}),
        ("star", ["B", "A"], {}),
        ("perception_test", ["C", "A"], {}),
        ("video_r1", ["B", "A"], {"not_a_video": 1, "not_multiple_choice": 1}),
        ("reflect_r1", ["B", "B"], {}),
    ],
)
def test_each_layout_converts_and_evaluates(format, answers, left_out, convert, videos, tmp_path, evaluated):
    data = getattr(layouts, format)(tmp_path / "d", videos[0])
    report, questions = convert(format, data)
    assert ([it.answer for it in questions], report["left_out"]) == (answers, left_out)
    assert all(Path(it.video).is_file() for it in questions)
    assert not any(option.startswith(("A. ", "A) ")) for it in questions for option in it.options)

    predictions = write_lines(tmp_path / "p.jsonl", [{"id": it.id, "response": it.answer} for it in questions[1:]])
    metrics = evaluated("--benchmark", format, "--data", data, "--predictions", predictions)
    assert metrics["accuracy"] == pytest.approx(100 - 100 / len(answers)) and metrics.get("left_out", {}) == left_out


def test_perception_test_stops_before_the_answer_is_shown(convert, videos, tmp_path, caplog):
    data = layouts.perception_test(tmp_path / "d", videos[0])
    assert [it.end for it in convert("perception_test", data)[1]] == [4.0, None]
    flat = {"question_id": 0, "question": "Where?", "options": ["l", "m", "r"], "answer_id": "1"}
    table = put(data / "flat.parquet", [flat | {"video_name": it} for it in ("video_1", "video_2")])
    report, (question,) = convert("perception_test", table)
    assert (question.id, question.answer, report["left_out"]) == ("video_2_0", "B", {"cut_needs_frame_rate": 1})
    (data / "cut_frame_mapping_train.json").unlink()
    convert("perception_test", data)
    assert "cut_frame_mapping_train.json is missing" in caplog.text


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"answer": "a drum"}, "not among the options"),
        ({"end": 1}, "not after"),
        ({"start": None}, "`start` must be text"),
        ({"choices": 3}, "not a row of this format"),
        ({"question_id": "Sequence_T1_0"}, "already used at item 1"),
    ],
)
def test_a_bad_row_is_named_and_stops_only_evaluation(change, cause, convert, videos, tmp_path, capsys, caplog):
    file = layouts.star(tmp_path / "d", videos[0]) / "STAR_train.json"
    first, second = json.loads(file.read_text())
    put(file, [first, second | change])
    report, _ = convert("star", file)
    assert (report["written"], report["left_out"]) == (1, {"bad_row": 1})
    assert "STAR_train.json, item 2" in caplog.text and cause in caplog.text
    flags = ("--benchmark", "star", "--data", file, "--predictions", "p.jsonl", "--output_dir", tmp_path / "e")
    assert cause in refusal(capsys, evaluate.main, *flags)


def test_a_reply_whose_letter_and_text_disagree_is_not_believed(convert, tmp_path):
    def turns(reply):
        return [{"from": "human", "value": "What?\nA. a cup\nB. a pen\nPlease."}, {"from": "gpt", "value": reply}]

    rows = [{"video": "a.mp4", "conversations": turns(it)} for it in ("A. a pen.", "C.", "B. A pen")]
    report, (question,) = convert("llava_video", put(tmp_path / "x_mc_1.json", rows))
    assert (question.answer, report["left_out"]) == ("B", {"bad_row": 2})


def test_a_wrong_or_damaged_file_writes_nothing(videos, tmp_path, capsys, convert):
    file = layouts.star(tmp_path / "d", videos[0]) / "STAR_train.json"
    text, output = file.read_text(), tmp_path / "none" / "q.jsonl"

    def message(format, output=output):
        return refusal(capsys, main, "data", "convert", file, "--format", format, "--output", output, "--overwrite")

    assert "item 1: `data_type` is missing" in message("video_r1")
    assert "cannot be written too" in message("star", file)
    assert "must end in .jsonl" in message("star", output.with_suffix(".csv"))
    file.write_text(text[:-20])
    assert "STAR_train.json: not valid JSON, or cut off, after item 1" in message("star")
    assert list(output.parent.iterdir()) == []
    file.write_text(f"\ufeff\r\n{text}\r\n")
    assert convert("star", file)[0]["written"] == 2


def test_both_trainers_take_sources_and_honour_spans(qwen_path, protocol_file, videos, tmp_path, capsys, scripted):
    star, clevrer = layouts.star(tmp_path / "s", videos[0]), layouts.clevrer(tmp_path / "c", videos[1])
    flags = ("--model_name_or_path", qwen_path, "--protocol", protocol_file(), "--use_cpu", "true")
    flags += ("--dataset_name", star, clevrer, "--dataset_format", "star", "clevrer", "--num_train_epochs", 1)
    call_with(train.sft, *flags, "--output_dir", tmp_path / "sft")
    assert [len(load_rollouts(tmp_path / "sft" / f"traces{n}.jsonl")) for n in (0, 1)] == [2, 2]
    assert (tmp_path / "sft" / "model.safetensors").exists()

    group = ("--num_generations", 2, "--per_device_train_batch_size", 8)
    call_with(train.sdgrpo, *flags, *group, "--output_dir", tmp_path / "rl")
    rollouts = load_rollouts(tmp_path / "rl" / "rollouts.jsonl")
    cut = [it for it in rollouts if it.question.id.startswith("Prediction")]
    times = [frame.time for it in cut for frame in (*it.overview.frames, *it.evidence(it.stages))]
    assert len(rollouts) == 8 and len(times) > 8 and (min(times), max(times)) == (2, 4)
    assert "has 3 names for 2" in refusal(capsys, train.sdgrpo, *flags, "--dataset_format", *["star"] * 3)


def test_a_test_set_is_evaluated_but_never_trained_on(questions, tmp_path, flags, qwen_path, capsys, evaluated):
    data = write_lines(tmp_path / "q.jsonl", [row_of(it) | {"answer": None} for it in questions])
    predictions = write_lines(tmp_path / "p.jsonl", [{"id": "q0", "response": "A"}])
    assert evaluated("--data", data, "--predictions", predictions)["accuracy"] is None
    given = (*flags("sdgrpo", qwen_path), "--dataset_name", data, "--output_dir", tmp_path / "rl")
    assert "question q0 has no answer" in refusal(capsys, train.sdgrpo, *given)


def test_archives_in_each_folder_of_a_hub_set_are_unpacked(videos, tmp_path, local_hub, speaking, evaluated):
    root = local_hub[0]["lab/llava"] = layouts.llava_video(tmp_path / "d", videos[0])
    for folder in root.iterdir():
        shutil.make_archive(folder / "videos_1", "gztar", folder, "source")
        shutil.rmtree(folder / "source")
    turns = {"intuition": [call(query="a"), answer("A")], "verification": [answer("A")], "arbitration": [answer("A")]}
    metrics = evaluated("--benchmark", "llava_video", "--data", "lab/llava", *speaking(turns)[0])
    assert (metrics["questions"], metrics["failed"]) == (3, 0)
