"""Question files and settings as people save and type them."""

import json
import re

import layouts
import pytest
from scripts import refusal

from reflect_r1 import ReflectSFTConfig, load_protocol
from reflect_r1.cli import train
from reflect_r1.cli.main import main
from reflect_r1.cli.recipes import ScriptArguments, parse_recipe
from reflect_r1.errors import UserError
from reflect_r1.protocol.loading import save_protocol
from reflect_r1.protocol.questions import Question
from reflect_r1.readers.format import format_named
from reflect_r1.readers.questions import read_questions, split_options, typed_question
from reflect_r1.readers.sources import read_source

RECIPE = "model_name_or_path: m\ndataset_name: t.jsonl\n"
ROW = {
    "id": "007",
    "video": "v/a.mp4",
    "question": "Which?",
    "options": ["None", "NA", "007"],
    "answer": "C",
    "end": 12.5,
}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "id,video,question,A,B,C,answer,end\n007,v/a.mp4,Which?,None,NA,007,007,12.5"),
        (
            "a.csv",
            "\ufeffMy quiz;;\r\n\r\n ID ;Video;QUESTION;Option A;option  b;Option C;Answer ;End\r\n;;;\r\n"
            "007;./v/a.mp4;Which?;A. None;B. NA;C. 007;c;12,5\r\n",
        ),
        ("a.jsonl", "\ufeff\r\n" + json.dumps({key.title(): it for key, it in ROW.items()} | {"Answer": "(c)"})),
    ],
)
def test_each_gives_the_clean_files_question(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    video = str(tmp_path / "v" / "a.mp4")
    assert read_questions(tmp_path / name) == [Question("007", video, "Which?", ("None", "NA", "007"), "C", end=12.5)]


def test_a_number_that_can_only_be_an_options_text(tmp_path):
    (tmp_path / "a.json").write_text(json.dumps([ROW | {"options": [1995, 2001], "answer": 2001}]))
    assert read_questions(tmp_path / "a.json")[0].answer == "B"


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (json.dumps(ROW | {"options": [2, 1], "answer": 1}), "could count from 0 or from 1"),
        (json.dumps(ROW | {"end": "1,234"}), "give seconds"),
        (json.dumps(ROW | {"Answer": "A"}), "the column 'answer' appears twice"),
        (json.dumps(ROW)[:-1] + ', "answer": "A"}', "the key 'answer' appears twice"),
        (json.dumps(ROW | {"note": "cut \ud83d"}), "ends in half of a character"),
    ],
)
def test_what_is_ambiguous_is_named(tmp_path, row, cause):
    (tmp_path / "a.jsonl").write_text(f"\n{row}")
    with pytest.raises(UserError, match=rf"a\.jsonl, line 2: .*{cause}"):
        read_questions(tmp_path / "a.jsonl")


def test_a_question_typed_in_another_encoding():
    with pytest.raises(UserError, match="not UTF-8"):
        typed_question("a.mp4", b"caf\xe9?".decode(errors="surrogateescape"), (), None)


def test_no_break_spaces_after_an_options_letter():
    assert split_options("A)\u00a0a cup\n\u00a0B)\u00a0a pen") == ["A)\u00a0a cup", "B)\u00a0a pen"]


@pytest.mark.parametrize(
    ("name", "clean", "saved"),
    [("mlvu", '"answer": "a cup"', '"answer": "a\u00a0cup"'), ("video_r1", '"multiple choice"', '"Multiple Choice "')],
)
def test_a_published_file_that_was_edited(tmp_path, videos, name, clean, saved):
    root = getattr(layouts, name)(tmp_path, videos[0])
    expected, file = read_source(format_named(name), str(root)).questions, min(root.rglob("*.json"))
    assert clean in file.read_text()
    file.write_text(file.read_text().replace(clean, saved))
    assert read_source(format_named(name), str(root)).questions == expected


def test_numbers_in_a_recipe(tmp_path):
    settings = "learning_rate: 1e-6\nmax_steps: 1e3\nlr_scheduler_kwargs: {min_lr: 1E-7}\nrun_name: 007\nseed: 010\n"
    (tmp_path / "r.yaml").write_bytes(f"\ufeff{RECIPE}\n{settings}output_dir: 2027".replace("\n", "\r\n").encode())
    _, args = parse_recipe(ScriptArguments, ReflectSFTConfig, ["--config", str(tmp_path / "r.yaml")])
    assert (args.learning_rate, args.lr_scheduler_kwargs) == (1e-6, {"min_lr": 1e-7})
    assert (repr(args.max_steps), args.run_name, args.seed, args.output_dir) == ("1000", "007", 10, "2027")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed: 1\nseed: 2", "line 4: `seed` is already set at line 3"),
        ("max_steps: 2.5", "`max_steps` is 2.5, and must be a whole number"),
        ("learning_rate: 0,001", "`learning_rate` is '0,001', and must be a number"),
        ("freeze_vision_tower: flase", "must be true or false"),
        ("save_strategy:", "`save_strategy` has no value"),
        ("Learning_Rate: 1", "Did you mean `learning_rate`?"),
    ],
)
def test_mistakes_in_a_recipe(tmp_path, capsys, text, message):
    (tmp_path / "r.yaml").write_text(RECIPE + text)
    assert re.search(rf"r\.yaml.*{re.escape(message)}", refusal(capsys, train.sft, "--config", tmp_path / "r.yaml"))


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("stages: {intuition: {max_turn: 3}}", "max_turns"),
        ("stages: {verfication: {beta: 0}}", "verification"),
        ("stages: {arbitraton: null}", "arbitration"),
        ("prompts: {stages: {intution: {user: '{overview}'}}}", "intuition"),
        ("search: {modle: m}", "model"),
    ],
)
def test_a_misspelt_key_in_a_protocol(tmp_path, text, meant):
    (tmp_path / "p.yaml").write_text(f"extends: paper\n{text}")
    with pytest.raises(UserError, match=rf"p\.yaml: .*Did you mean `{meant}`\?"):
        load_protocol(tmp_path / "p.yaml")


def test_a_stored_protocol_keeps_its_numbers_and_its_text(tmp_path):
    text = "extends: paper\nstages: {intuition: {beta: 1e-6}}\nvariant: '1e3'\nprompts: {no_answer: 1:30}"
    (tmp_path / "p.yaml").write_text(text)
    save_protocol(load_protocol(tmp_path / "p.yaml"), tmp_path)
    stored = load_protocol(tmp_path / "protocol.yaml")
    assert (stored.stages["intuition"].beta, stored.variant, stored.prompts.no_answer) == (1e-6, "1e3", "1:30")


def test_a_damaged_result_and_a_folder_with_results(tmp_path, capsys):
    run = {"label": "a", "benchmark": "questions"}
    (tmp_path / "metrics.json").write_text(json.dumps({"format_version": 1, "accuracy": 1, "questions": 1, "run": run}))
    assert "metrics.json: damaged" in refusal(capsys, main, "tables", tmp_path)
    assert "--overwrite" in refusal(capsys, main, "demo", "--output_dir", tmp_path)
