"""What a run tells its owner: timings, evaluation, Weights & Biases and dry runs."""

import json
import re
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import pytest
import torch
import transformers
import wandb
from PIL import Image
from scripts import Script, call_with, noise_video, refusal, row_of, weights, write_lines

from reflect_r1.cli import evaluate, train
from reflect_r1.rollout import loop
from reflect_r1.video.library import VideoLibrary

STAGES = ["intuition", "verification", "arbitration"]


def history(folder):
    return json.loads((folder / "trainer_state.json").read_text())["log_history"]


def test_seconds_go_to_the_part_that_spent_them(qwen_path, make_trainer, scripted, monkeypatch):
    clock = [0.0]
    monkeypatch.setattr("reflect_r1.training.timing.perf_counter", lambda: clock[0])

    def takes(seconds, owner, name):
        original = getattr(owner, name)

        def slow(*args, **kwargs):
            clock[0] += seconds
            return original(*args, **kwargs)

        monkeypatch.setattr(owner, name, slow)

    trainer = make_trainer(qwen_path, max_steps=2, save_strategy="steps", save_steps=1)
    takes(1, Script, "generate")  # 3 turns, then 1, then 3
    takes(10, loop, "_run_tool")  # 8 searches
    takes(100, trainer, "prepare_batch")
    takes(1000, trainer, "compute_loss")
    takes(10_000, trainer, "_clip_grad_norm")
    takes(100_000, trainer, "save_model")
    trainer.train()
    expected = {"generation": 7, "search": 80, "reference": 100, "policy": 1000, "update": 10_000, "step": 11_187}
    for log in trainer.state.log_history[:2]:
        seconds = {key.removeprefix("seconds/"): it for key, it in log.items() if key.startswith("seconds/")}
        assert seconds == expected | {"data": 0, "rewards": 0, "waiting": 0}


@pytest.mark.parametrize("script", ["sft", "sdgrpo"])
def test_accuracy_by_stage_at_eval_steps(script, flags, qwen_path, questions, tmp_path, scripted):
    rows = [row_of(replace(questions[0], id=str(n), answer=truth)) for n, truth in enumerate("AAAB")]
    settings = (*flags(script, qwen_path), "--max_steps", 4, "--output_dir", tmp_path)
    call_with(
        getattr(train, script), *settings, "--eval_dataset", write_lines(tmp_path / "e.jsonl", rows), "--eval_steps", 2
    )
    logs = [log for log in history(tmp_path) if "eval_failed" in log]
    assert [(log["step"], *(log[f"eval_{it}/accuracy"] for it in STAGES)) for log in logs] == [
        (step, 0.75, 0.75, 0.75) for step in (2, 4)
    ]
    assert all(log["seconds/policy"] > 0 for log in history(tmp_path) if "loss" in log)


def test_evaluating_matches_the_script_and_changes_no_weight(flags, qwen_path, data_files, tmp_path, capsys):
    settings = (train.sdgrpo, *flags("sdgrpo", qwen_path), "--max_steps", 3)
    call_with(*settings, "--output_dir", tmp_path / "plain")
    assert "need an `eval_dataset`" in refusal(capsys, *settings, "--output_dir", tmp_path / "with", "--eval_steps", 1)
    call_with(*settings, "--output_dir", tmp_path / "with", "--eval_steps", 1, "--eval_dataset", data_files["sdgrpo"])
    assert torch.equal(weights(tmp_path / "with"), weights(tmp_path / "plain"))

    call_with(
        evaluate.main,
        "--data",
        data_files["sdgrpo"],
        "--model_name_or_path",
        tmp_path / "with",
        "--output_dir",
        tmp_path,
    )
    expected = json.loads((tmp_path / "metrics.json").read_text())["rollout_statistics"]
    assert {key: history(tmp_path / "with")[-2][f"eval_{key}"] for key in expected} == expected


def test_wandb_is_off_by_default(qwen_path, make_trainer, monkeypatch):
    monkeypatch.setattr(wandb, "init", lambda **settings: pytest.fail("started W&B"))
    trainer = make_trainer(qwen_path, max_steps=1)
    trainer.train()
    assert trainer.args.report_to == [] and wandb.run is None


def test_wandb_gets_curves_and_rollouts_with_their_frames(qwen_path, make_trainer, scripted, tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for name in ("WANDB_DIR", "WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path))
    try:
        make_trainer(qwen_path, max_steps=3, log_rollouts_steps=2, report_to="wandb").train()
        files, summary = Path(wandb.run.dir), dict(wandb.run.summary)
    finally:
        wandb.teardown()

    def tables(name):
        paths = sorted((files / "media" / "table").glob(f"{name}_*.json"), key=lambda it: it.stat().st_mtime_ns)
        return [json.loads(path.read_text()) for path in paths]

    assert [summary[f"train/{it}/accuracy"] for it in STAGES] == [0.5, 0.25, 0.5]
    assert summary["train/verification/rewards/accuracy"] == -0.25 and summary["train/seconds/step"] > 0
    curve = tables("stages/accuracy_table")[-1]["data"]
    assert [row for row in curve if row[1] == "verification"] == [[step, "verification", 0.25] for step in (1, 2, 3)]
    assert len(tables("stages/reward_table")[-1]["data"]) == 9

    assert [table["data"][0][0] for table in tables("rollouts")] == [0, 1, 2]
    rows = [dict(zip(tables("rollouts")[0]["columns"], row, strict=True)) for row in tables("rollouts")[0]["data"]]
    assert [row["stage"] for row in rows] == STAGES * 4 and "<tool_call>" in rows[0]["turns"]
    assert [len(row["frames"]) for row in rows[:3]] == [2, 0, 2]
    # The pictures, and the table that points to them, wait in the client's staging folder.
    staged = {it: it.read_bytes() for it in tmp_path.rglob("*") if it.is_file()}
    cells = [json.loads(it)["data"][0][7] for it in set(staged.values()) if it.startswith(b"{") and b"image-file" in it]
    assert len(cells) == 3 and all(re.fullmatch(r"\d\.\ds", frame["caption"]) for it in cells for frame in it)
    pictures = [path for path, content in staged.items() if content.startswith(b"\xff\xd8\xff")]
    assert {Image.open(it).size for it in pictures} == {(84, 56)}


def dry_run(capsys, script, *flags):
    capsys.readouterr()
    call_with(getattr(train, script), *flags, "--dry_run")
    return {label: text.strip() for label, text in (it.split(":", 1) for it in capsys.readouterr().out.splitlines())}


def number(text):
    return float(re.search(r"[\d,.]+", text)[0].replace(",", ""))


@pytest.mark.parametrize("script", ["sft", "sdgrpo"])
def test_a_dry_run_loads_no_weights_and_writes_no_results(script, flags, model_path, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(transformers.PreTrainedModel, "__init__", lambda *args, **kwargs: pytest.fail("built a model"))
    settings = (*flags(script, model_path), "--output_dir", tmp_path / "run", "--num_train_epochs", 2)
    whole, split = (dry_run(capsys, script, *settings, "--max_tree_tokens", it) for it in (100_000, 1))
    assert whole["steps"].startswith("6 of 1 questions") and whole["data"].startswith("3 questions on 2 videos")
    assert (number(whole["passes per step"]), number(split["passes per step"])) == (1, 3 if script == "sft" else 12)
    assert number(split["tokens per group"]) > number(whole["tokens per group"])
    assert not (tmp_path / "run").exists()


def test_a_dry_runs_figures_are_those_of_the_run(flags, qwen_path, protocol, tmp_path, capsys, monkeypatch):
    sizes = [(frames, size) for frames in (10, 30, 90) for size in ((84, 56), (112, 84), (140, 112))]
    videos = [noise_video(tmp_path / f"{n}.mp4", n, frames, size=size) for n, (frames, size) in enumerate(sizes)]
    rows = [{"id": it, "video": it, "question": "?", "answer": "a"} for it in videos]
    monkeypatch.setenv("REFLECT_R1_CACHE", str(tmp_path / "store"))
    monkeypatch.setenv("REFLECT_R1_CACHE_GB", "0.0005")
    settings = (*flags("sdgrpo", qwen_path), "--dataset_name", write_lines(tmp_path / "q.jsonl", rows))
    lines = dry_run(capsys, "sdgrpo", *settings, "--output_dir", tmp_path / "run")
    clips = [VideoLibrary(protocol.search).open(video) for video in videos]
    stored = sum(sum(map(len, clip.video.pictures)) + clip.embeddings.nbytes for clip in clips)
    assert number(lines["frame store"]) * 1e6 == pytest.approx(stored, rel=0.2)
    assert "Raise REFLECT_R1_CACHE_GB" in lines["warning"]

    settings = (*flags("sft", qwen_path), "--output_dir", tmp_path / "sft", "--num_train_epochs", 1)
    lines = dry_run(capsys, "sft", *settings)
    call_with(train.sft, *settings)
    totals = [0, *(log["num_tokens"] for log in history(tmp_path / "sft")[:-1])]
    low, middle, high = sorted(after - before for before, after in pairwise(totals))
    assert lines["tokens per group"].startswith(f"{middle:,.0f} ({low:,.0f} to {high:,.0f})")


def test_a_dry_run_finds_what_would_stop_the_run(flags, qwen_path, protocol_file, questions, tmp_path, capsys):
    settings = (train.sdgrpo, *flags("sdgrpo", qwen_path), "--output_dir", tmp_path, "--dry_run")
    lost = write_lines(tmp_path / "lost.jsonl", [row_of(questions[0]) | {"video": "gone.mp4"}])
    for change, message in [
        (("--dataset_name", lost), "gone.mp4"),
        (("--eval_dataset", lost), "gone.mp4"),
        (("--per_device_train_batch_size", 16), "One step takes 4 questions"),
        (("--protocol", protocol_file(search={"model": qwen_path + "/typo"})), "search model"),
        (("--reward_weights", 1, 2), "`reward_weights` has 2"),
    ]:
        assert message in refusal(capsys, *settings, *change)
