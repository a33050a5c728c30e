"""The scripts and the `reflect-r1` command, as users call them."""

import json
import re
import shutil
import subprocess
import sys

import pytest
from launching import attempt
from PIL import Image
from scripts import call_with, refusal, row_of, write_lines

from reflect_r1 import Reflector, SDGRPOConfig, load_rollouts
from reflect_r1.cli import evaluate, train
from reflect_r1.cli.main import main
from reflect_r1.cli.recipes import SDGRPOScriptArguments, parse_recipe


def metrics_in(folder):
    return json.loads((folder / "metrics.json").read_text())


@pytest.fixture
def data(tmp_path, questions):
    return write_lines(tmp_path / "questions.jsonl", map(row_of, questions))


@pytest.fixture
def unseen(tmp_path):
    """Five questions whose videos do not exist."""
    rows = [{"id": n, "video": "gone.mp4", "question": "?", "options": ["x", "y"], "answer": "A"} for n in range(5)]
    return write_lines(tmp_path / "unseen.jsonl", rows)


def test_from_questions_to_a_table(model_path, data, protocol_file, questions, tmp_path, capsys):
    protocol, steps = protocol_file(), ("--max_steps", 1, "--use_cpu", "true")
    call_with(main, "data", "synthesize", data, "--protocol", protocol, "--output", tmp_path / "traces.jsonl")
    sft = ("--model_name_or_path", model_path, "--dataset_name", tmp_path / "traces.jsonl", "--protocol", protocol)
    call_with(train.sft, *sft, "--output_dir", tmp_path / "sft", *steps)
    assert "--overwrite_output_dir" in refusal(capsys, train.sft, *sft, "--output_dir", tmp_path / "sft", *steps)

    recipe = tmp_path / "recipe.yaml"
    recipe.write_text(f"dataset_name: {data}\nlearning_rate: 1e-6\nreward_funcs: [scripts:token_sum]")
    call_with(
        train.sdgrpo,
        "--config",
        recipe,
        "--model_name_or_path",
        tmp_path / "sft",
        "--output_dir",
        tmp_path / "rl",
        *steps,
    )
    assert "token_sum" in load_rollouts(tmp_path / "rl" / "rollouts.jsonl")[0].final.rewards

    trained = ("--data", data, "--model_name_or_path", tmp_path / "rl")
    assert "holds a training run" in refusal(capsys, evaluate.main, *trained, "--output_dir", tmp_path / "rl")
    call_with(evaluate.main, *trained, "--benchmark", "questions", "--output_dir", tmp_path / "out")
    assert re.search(r"\| intuition \| verification \| arbitration +\| ΔAcc ", capsys.readouterr().out)
    metrics = metrics_in(tmp_path / "out")
    assert (metrics["questions"], metrics["unparsed"], metrics["run"]["protocol"]["max_turn_tokens"]) == (2, 2, 6)

    call_with(
        evaluate.main, "--data", data, "--predictions", tmp_path / "out" / "predictions.jsonl", "--output_dir", tmp_path
    )
    assert (metrics_in(tmp_path) | {"run": metrics["run"]}).items() <= metrics.items()
    asked = Reflector.from_pretrained(tmp_path / "rl").ask(
        questions[0].video, "What falls?", questions[0].options, constrain=False
    )
    assert asked.final.turns == load_rollouts(tmp_path / "out" / "rollouts.jsonl")[0].final.turns


def test_every_question_stays_in_the_denominator(unseen, tmp_path, capsys):
    def row(id, first, last):
        return {"id": id, "response": last, "stages": {"first": first, "last": last}}

    predictions = write_lines(
        tmp_path / "p.jsonl", [row(0, "B", "A"), row(1, "", "x"), row("2", "A", "B"), row(3, "B", "?")]
    )
    arguments = ("--data", unseen, "--predictions", predictions, "--output_dir", tmp_path)
    call_with(evaluate.main, *arguments)
    expected = {
        **{"format_version": 1, "accuracy": 40, "questions": 5, "unparsed": 1, "failed": 1},
        **{"stages": {"first": 20, "last": 40}, "delta_accuracy": 20, "fixed": 2, "broken": 1},
    }
    assert metrics_in(tmp_path).items() >= expected.items()
    assert "--overwrite" in refusal(capsys, evaluate.main, *arguments)


def test_scoring_predictions_and_help_do_not_load_torch(unseen, tmp_path):
    predictions = write_lines(tmp_path / "p.jsonl", [{"id": 0, "response": "Answer: A"}])
    for command in (
        ["evaluate.py", "--data", unseen, "--predictions", predictions, "--output_dir", tmp_path],
        ["-c", "from reflect_r1.cli.main import main; main(['--help'])"],
    ):
        done = subprocess.run(
            [sys.executable, "-X", "importtime", *command], capture_output=True, text=True, check=True
        )
        assert "reflect_r1.cli" in done.stderr and "torch" not in done.stderr
    assert metrics_in(tmp_path)["accuracy"] == 20


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([{"id": 9, "response": "A"}], "line 1: no question has the id '9'"),
        ([{"id": 1, "response": "A"}] * 2, "line 2: a second prediction"),
        ([{"id": 1, "answer": "A"}], "line 1: expected an object with `id` and `response`"),
    ],
)
def test_bad_predictions(unseen, tmp_path, capsys, rows, message):
    predictions = write_lines(tmp_path / "p.jsonl", rows)
    assert message in refusal(
        capsys, evaluate.main, "--data", unseen, "--predictions", predictions, "--output_dir", tmp_path
    )


def test_evaluation_needs_a_protocol_and_counts_unreadable_videos(
    qwen_path, protocol_file, questions, tmp_path, capsys
):
    data = write_lines(tmp_path / "q.jsonl", [row_of(questions[0]), row_of(questions[1]) | {"video": "gone.mp4"}])
    arguments = ("--data", data, "--model_name_or_path", qwen_path, "--output_dir", tmp_path)
    assert "stores no protocol" in refusal(capsys, evaluate.main, *arguments)
    call_with(evaluate.main, *arguments, "--protocol", protocol_file())
    assert (metrics_in(tmp_path)["questions"], metrics_in(tmp_path)["failed"]) == (2, 1)


def test_index_and_search(models, videos, tmp_path, capsys):
    embedder = ("--search_model", models / "siglip")
    shutil.copy(videos[0], tmp_path / "a.MP4")
    (tmp_path / "bad.mp4").write_text("no")
    with pytest.raises(SystemExit, match="2"):
        call_with(main, "index", tmp_path, videos[1], *embedder)
    printed = capsys.readouterr()
    assert "Indexed 2 video(s), 24 frames" in printed.out and "bad.mp4" in printed.err

    call_with(
        main,
        "search",
        videos[0],
        "a cup",
        "--start_time",
        "0:02",
        "--num_frames",
        3,
        "--json",
        "--save",
        tmp_path / "s",
        *embedder,
    )
    found = json.loads(capsys.readouterr().out)
    assert [sorted(it) for it in found] == [["score", "time"]] * 3
    assert 2 <= found[0]["time"] < found[1]["time"] < found[2]["time"]
    assert [Image.open(it).size for it in (tmp_path / "s").iterdir()] == [(84, 56)] * 3
    assert "from 0 to 6.0" in refusal(capsys, main, "search", videos[0], "a", "--start_time", 99, *embedder)


def test_a_misspelt_setting_gets_a_suggestion(tmp_path, capsys):
    (tmp_path / "r.yaml").write_text("lerning_rate: 1e-6")
    message = refusal(capsys, train.sdgrpo, "--config", tmp_path / "r.yaml")
    assert "r.yaml: unknown setting `lerning_rate`. Did you mean `learning_rate`?" in message


def test_a_recipes_values_are_read_as_their_flags_would_be(tmp_path, capsys):
    recipe = tmp_path / "r.yaml"
    typed = "model_name_or_path: m\ndataset_name: q.csv\ndataset_samples: 100\nreward_funcs: a:b\nreport_to: none\n"
    recipe.write_text(
        typed + "resume_from_checkpoint: true\nsave_strategy: no\nlora_target_modules: all-linear\nuse_peft: yes"
    )
    script, args = parse_recipe(SDGRPOScriptArguments, SDGRPOConfig, ["--config", str(recipe)])
    assert (script.dataset_name, script.reward_funcs, args.dataset_samples) == (["q.csv"], ["a:b"], [100])
    assert (args.report_to, args.save_strategy, script.lora_target_modules) == ([], "no", "all-linear")
    recipe.write_text(typed + "dtype: bf16")
    assert "r.yaml: `dtype` is 'bf16'; choose from" in refusal(capsys, train.sdgrpo, "--config", recipe)


def test_a_recipe_extends_another(tmp_path, capsys):
    (tmp_path / "base.yaml").write_text("model_name_or_path: m\ndataset_name: q.csv\nseed: 1\nphase: warmup")
    (tmp_path / "r.yaml").write_text("extends: base.yaml\nseed: 2")
    script, args = parse_recipe(SDGRPOScriptArguments, SDGRPOConfig, ["--config", str(tmp_path / "r.yaml")])
    assert (script.dataset_name, args.seed, args.phase) == (["q.csv"], 2, "warmup")
    (tmp_path / "base.yaml").write_text("extends: r.yaml")
    assert "goes in a circle" in refusal(capsys, train.sdgrpo, "--config", tmp_path / "r.yaml")


def test_a_mistakes_message_is_the_last_thing_that_a_process_prints(tmp_path):
    flags = ("--model_name_or_path", tmp_path / "absent", "--dataset_name", "a.jsonl", "--output_dir", tmp_path / "run")
    done = attempt(sys.executable, "train_sft.py", *flags)
    assert done.returncode == 2 and done.stderr.splitlines()[-1].startswith("error: "), done.stderr
