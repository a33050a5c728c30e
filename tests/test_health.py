"""Training says when it is sick, and keeps what it has."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import launching
import pytest
import torch
from scripts import call_with, noise_video, nudge, refusal, row_of, weights, write_lines
from torch.nn.utils import parameters_to_vector
from transformers import Trainer

from reflect_r1 import Reflector, SDGRPOTrainer
from reflect_r1.backbones.loading import load_model
from reflect_r1.cli import train
from reflect_r1.errors import UserError
from reflect_r1.protocol.frames import Frame
from reflect_r1.training.checkpoints import read_manifest
from reflect_r1.training.tree_trainer import TreeTrainerMixin
from reflect_r1.video.decode import tried_duration


@pytest.mark.parametrize("script", ["sft", "sdgrpo"])
@pytest.mark.parametrize("fault", ["loss", "gradient"])
def test_what_is_not_finite_never_reaches_the_weights(flags, qwen_path, tmp_path, capsys, monkeypatch, script, fault):
    original = TreeTrainerMixin._sum_over_passes

    def sick(self, model, passes, loss_of):
        if self.state.global_step in (0, 2):
            return original(self, model, passes, loss_of)
        weight = next(model.parameters()).sum()
        extra = torch.inf if fault == "loss" else (weight - weight.detach()).abs().sqrt()
        return original(self, model, passes, lambda it: loss_of(it) + extra)

    monkeypatch.setattr(TreeTrainerMixin, "_sum_over_passes", sick)
    arguments = (*flags(script, qwen_path), "--output_dir", tmp_path, "--max_steps", 20, "--save_steps", 3)
    message = refusal(capsys, getattr(train, script), *arguments)
    assert f"saved {tmp_path}/checkpoint-8" in message and "not finite in 5 steps in a row" in message
    logs = json.loads((tmp_path / "checkpoint-8" / "trainer_state.json").read_text())["log_history"]
    assert [log["skipped_updates"] for log in logs] == [0, 1, 0, 1, 1, 1, 1, 1]
    last = weights(tmp_path / "checkpoint-8")
    assert last.isfinite().all() and torch.equal(last, weights(tmp_path / "checkpoint-3"))
    assert not torch.equal(last, weights(qwen_path))


def test_a_run_whose_videos_are_gone_stops_with_a_checkpoint_and_goes_on_later(
    qwen_path, make_trainer, scripted, questions, tmp_path
):
    (tmp_path / "drive").mkdir()
    asked = [replace(it, video=shutil.copy(it.video, tmp_path / "drive")) for it in questions]
    first, second = (make_trainer(qwen_path, questions=asked, max_steps=6, max_failed_videos=2) for _ in range(2))
    (tmp_path / "drive").rename(tmp_path / "unplugged")
    with pytest.raises(UserError, match=r"checkpoint-3\. 3 of the last 3 questions.*drive/\d\.mp4: No such file"):
        first.train()
    read_manifest(tmp_path / "run" / "checkpoint-3")
    (tmp_path / "unplugged").rename(tmp_path / "drive")
    second.train(resume_from_checkpoint=True)
    assert [log["failed"] for log in second.state.log_history[:-1]] == [1, 1, 1, 0, 0, 0]


def test_sft_stops_too(flags, qwen_path, tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("REFLECT_R1_CACHE", str(tmp_path / "empty"))
    monkeypatch.setattr("reflect_r1.video.store.decode_video", lambda *args: tried_duration(tmp_path / "gone.mp4"))
    message = refusal(capsys, train.sft, *flags("sft", qwen_path), "--output_dir", tmp_path, "--max_failed_videos", 1)
    assert "checkpoint-2. 2 of the last 2 questions" in message and "gone.mp4" in message


def test_a_video_that_goes_between_rollouts_and_loss_is_trained_on_as_sampled(
    qwen_path, make_trainer, scripted, questions, tmp_path, monkeypatch
):
    question, score = replace(questions[0], video=noise_video(tmp_path / "a.mp4", seed=80)), SDGRPOTrainer._score
    kept, lost = (make_trainer(qwen_path, questions=[question], max_steps=1, learning_rate=0.01) for _ in range(2))
    kept.train()
    monkeypatch.setattr(SDGRPOTrainer, "_score", lambda *args: Path(question.video).unlink() or score(*args))
    lost.train()
    assert lost.library.store.data_url(Frame(question.video, 1.0, (28, 28)))  # as for W&B, or a server
    assert torch.equal(*(parameters_to_vector(it.model.parameters()) for it in (kept, lost)))


def test_a_model_that_gives_nan_is_not_scored(qwen_path, protocol, questions):
    reflector = Reflector.from_pretrained(qwen_path, protocol)
    reflector.engine.model.lm_head.weight.data[5] = torch.nan
    with pytest.raises(UserError, match="not finite"):
        reflector.ask(questions[0].video, "Why?")


def test_a_model_that_was_half_saved_is_refused_until_the_run_is_resumed(
    flags, qwen_path, tmp_path, capsys, monkeypatch
):
    arguments = (*flags("sft", qwen_path), "--output_dir", tmp_path, "--max_steps", 1, "--hub_token", "hf_secret")
    save = Trainer._save

    def fills_the_disk(self, folder, *rest):
        save(self, folder, *rest)
        if Path(folder) == tmp_path:
            raise RuntimeError("file write failed")

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "_save", fills_the_disk)
        assert "If its disk is full" in refusal(capsys, train.sft, *arguments)
    with pytest.raises(UserError, match="not a whole model"):
        Reflector.from_pretrained(tmp_path)
    call_with(train.sft, *arguments, "--resume_from_checkpoint")
    assert Reflector.from_pretrained(tmp_path).protocol.max_turn_tokens == 6
    files = [it for it in tmp_path.rglob("*") if it.is_file()]
    assert not any(b"hf_secret" in it.read_bytes() for it in files)
    assert not any(it.suffix in (".bin", ".pt", ".pth") for it in files if it.parent == tmp_path)


def test_resuming_from_another_start_or_with_other_answers_is_refused(flags, qwen_path, questions, tmp_path, capsys):
    start = shutil.copytree(qwen_path, tmp_path / "start")
    data = write_lines(tmp_path / "q.jsonl", map(row_of, questions))
    arguments = (*flags("sdgrpo", start), "--dataset_name", data, "--output_dir", tmp_path / "run", "--max_steps", 1)
    call_with(train.sdgrpo, *arguments)
    nudge(load_model(qwen_path)).save_pretrained(start)
    assert "`model_name_or_path` has changed" in refusal(capsys, train.sdgrpo, *arguments, "--resume_from_checkpoint")
    write_lines(tmp_path / "q.jsonl", [row_of(replace(it, answer="B")) for it in questions])
    assert "`dataset_name` has changed" in refusal(capsys, train.sdgrpo, *arguments, "--resume_from_checkpoint")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["Reflector", "SDGRPOConfig"])
def test_importing_asks_nobody_for_code(name):
    script = f"""
import os, sys
sys.addaudithook(lambda event, _: os._exit(3) if event in ("socket.getaddrinfo", "socket.connect") else None)
from reflect_r1 import {name}
import bitsandbytes, kernels
print(kernels.__name__)
"""
    assert launching.run("python", "-c", script).split()[-1] == "kernels"
