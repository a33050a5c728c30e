"""Batching, resuming and the manifest of evaluate.py."""

import hashlib
import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from filelock import FileLock
from scripts import Shadowed, call_with, nudge, refusal, row_of, varied_turns, write_lines

from reflect_r1 import load_protocol, load_rollouts
from reflect_r1.backbones.loading import load_backbone, load_model
from reflect_r1.backbones.vision import VisionEncoder
from reflect_r1.cli import evaluate
from reflect_r1.evaluation.run_folder import RunFolder
from reflect_r1.protocol.conversation import conversation
from reflect_r1.protocol.loading import save_protocol
from reflect_r1.protocol.questions import Question
from reflect_r1.rollout.batches import plan_batches, roll_out_in_batches
from reflect_r1.rollout.loop import roll_out
from reflect_r1.rollout.transformers_engine import TransformersEngine


def test_a_videos_questions_stay_together():
    asked = [Question(str(n), video, "?") for n, video in enumerate("abcabcdbbbbe")]
    shares = [["".join(it.video for it in batch) for batch in share] for share in plan_batches(asked, 4)]
    assert shares == [["aa"], ["bbb", "bbb"], ["ccde"]]


@pytest.mark.parametrize("layout", ["paper", "released"])
def test_an_overview_is_encoded_and_prefilled_once_across_batches(
    layout, model_path, backbone, protocol_file, library, questions, monkeypatch
):
    protocol, model = load_protocol(protocol_file(layout, max_turn_tokens=3)), load_model(model_path)
    asked = [replace(questions[n % 2], id=str(n), question=f"What is {n}?") for n in range(5)]
    engine, alone = (TransformersEngine(model, VisionEncoder(backbone, library.store)) for _ in range(2))
    expected = {it.id: roll_out([it], protocol, alone, library)[0].final.turns for it in asked}

    encoded, prefilled, encode, outputs = [], [], backbone.encode, backbone.encoder_outputs
    monkeypatch.setattr(backbone, "encode", lambda model, it, store: encoded.extend(it) or encode(model, it, store))
    monkeypatch.setattr(backbone, "encoder_outputs", lambda it, features: prefilled.extend(it) or outputs(it, features))
    rollouts = [it for batch in roll_out_in_batches(asked, protocol, engine, library, 1) for it in batch]
    assert {it.question.id: it.final.turns for it in rollouts} == expected

    pieces = [it for video in rollouts[::3] for it in backbone.show(video.overview) if not isinstance(it, int | str)]
    assert sorted(map(repr, encoded)) == sorted(map(repr, pieces))
    assert len(prefilled) == len(pieces) * (2 if layout == "released" else 1)  # once under each system prompt
    assert engine._cache.tree.size == 0


@pytest.fixture
def run(tmp_path, qwen_path, protocol, questions):
    """The flags for six questions, in four batches, to a checkpoint that stores its protocol."""
    save_protocol(protocol, shutil.copytree(qwen_path, tmp_path / "model"))
    rows = [row_of(questions[n % 2]) | {"id": n, "question": f"What is {n}?"} for n in range(6)]
    data = write_lines(tmp_path / "q.jsonl", rows)
    return ("--data", data, "--model_name_or_path", tmp_path / "model", "--batch_size", 2)


@pytest.fixture
def batches(monkeypatch):
    """Lists the ids of each batch that is saved. With `stop` set, the run dies while it writes that one."""
    add = RunFolder.add

    class Saved(list):
        stop = None

    def dying(self, rollouts):
        saved.append([it.question.id for it in rollouts])
        add(self, rollouts)
        if len(saved) == saved.stop:
            (progress,) = self.folder.glob("*.partial")
            progress.write_bytes(progress.read_bytes()[:-50])
            raise KeyboardInterrupt

    saved = Saved()
    monkeypatch.setattr(RunFolder, "add", dying)
    return saved


@pytest.mark.parametrize("flags", [(), ("--temperature", 1.0), ("--protocol", "majority_vote")], ids=str)
def test_a_resumed_run_is_the_unbroken_one(flags, run, batches, evaluated, tmp_path):
    whole = evaluated(*run, *flags, name="whole")
    for batches.stop in (6, 8):  # within its second batch, and then within its third
        with pytest.raises(KeyboardInterrupt):
            evaluated(*run, *flags)
    assert not (tmp_path / "out" / "metrics.json").exists()
    resumed = evaluated(*run, *flags)

    assert batches[4:] == [batches[n] for n in (0, 1, 1, 2, 2, 3)]
    assert load_rollouts(tmp_path / "out" / "rollouts.jsonl") == load_rollouts(tmp_path / "whole" / "rollouts.jsonl")
    assert (tmp_path / "out" / "predictions.jsonl").read_text() == (
        tmp_path / "whole" / "predictions.jsonl"
    ).read_text()
    assert resumed | {"cost": None} == whole | {"cost": None}
    assert evaluated(*run, *flags) == resumed and len(batches) == 10  # nothing is left to ask


def test_the_manifest_and_other_settings(run, evaluated, protocol, tmp_path, capsys, videos):
    evaluated(*run, "--seed", 7)
    before = {path.name: path.read_bytes() for path in (tmp_path / "out").iterdir()}
    manifest = json.loads(before["manifest.json"])
    assert manifest["seed"] == 7 and manifest["protocol"] == protocol.model_dump(mode="json")
    assert manifest["data_sha256"] == hashlib.sha256(Path(run[1]).read_bytes()).hexdigest()
    assert manifest["versions"].keys() == {"reflect-r1", "av", "torch", "transformers"}

    def message(*flags):
        return refusal(capsys, evaluate.main, *run, "--seed", 7, "--output_dir", tmp_path / "out", *flags)

    assert "`seed` was 7, and is now 8" in message("--seed", 8)
    assert "`temperature` was 0.0" in message("--temperature", 1)
    assert "`limit` was None" in message("--limit", 2)
    assert "`protocol.tools.seek_video_frames` was" in message("--protocol", "random_frames")
    other = tmp_path / "other.jsonl"
    other.write_text(Path(run[1]).read_text().replace('"A"', '"B"'))
    assert "`data_sha256` was" in message("--data", other)
    with FileLock(tmp_path / "out" / ".lock"):
        assert "another evaluation is writing there" in message()
    nudge(load_model(str(tmp_path / "model"))).save_pretrained(tmp_path / "trained")
    shutil.copy(tmp_path / "trained" / "model.safetensors", tmp_path / "model")
    assert "`model` was" in message()
    (tmp_path / "model" / "model.safetensors").write_text("damaged")
    assert "Cannot load the weights" in message("--overwrite")
    assert {path.name: path.read_bytes() for path in (tmp_path / "out").iterdir()} == before


def test_failed_questions_are_asked_again_and_other_videos_are_refused(
    questions, videos, speaking, batches, evaluated, tmp_path, capsys
):
    rows = [row_of(question) | {"video": f"{question.id}.mp4"} for question in questions]
    arguments = ("--data", write_lines(tmp_path / "q.jsonl", rows), *speaking(varied_turns)[0])
    refused = (capsys, evaluate.main, *arguments, "--output_dir", tmp_path / "out")
    assert "Every question failed. The first cause: " in refusal(*refused, "--video_root", tmp_path / "wrong")
    shutil.copy(videos[0], tmp_path / "q0.mp4")
    assert evaluated(*arguments)["accuracy"] == 50
    shutil.copy(videos[1], tmp_path / "q1.mp4")
    assert evaluated(*arguments, "--batch_size", 3)["accuracy"] == 100
    assert batches == [["q0", "q1"], ["q0", "q1"], ["q1"]]
    assert "question q0 was about" in refusal(*refused, "--video_root", tmp_path / "wrong")
    call_with(*refused[1:], "--overwrite", "--limit", 1)
    assert len(load_rollouts(tmp_path / "out" / "rollouts.jsonl")) == 1 and len(batches) == 4


def test_a_trained_model_is_evaluated_with_its_own_protocol(run, monkeypatch, evaluated, capsys):
    def shadowed(*arguments):
        return Shadowed(TransformersEngine(*arguments))

    monkeypatch.setattr("reflect_r1.rollout.reflector.TransformersEngine", shadowed)
    metrics = evaluated(*run, "--limit", 2)
    assert metrics["run"]["protocol"]["max_turn_tokens"] == 6
    assert [metrics["cost"][key] for key in ("searches", "frames_found", "overview_frames")] == [2, 4, 4]
    header, _, row = capsys.readouterr().out.splitlines()[2:5]
    assert dict(zip(*(map(str.strip, it.split("|")) for it in (header, row)), strict=True))["searched %"] == "100"


def test_tokens_are_counted_as_the_model_read_and_wrote_them(run, evaluated, tmp_path, qwen_path, protocol):
    cost = evaluated(*run, "--limit", 1)["cost"]
    (rollout,), backbone = load_rollouts(tmp_path / "out" / "rollouts.jsonl"), load_backbone(qwen_path)
    prompts = [backbone.prompt(conversation(protocol, rollout, name)[:-1]) for name in protocol.stages]
    assert (cost["tokens_read"], cost["tokens_written"]) == (sum(map(backbone.length, prompts)), 18)
    assert cost["seconds"] == rollout.seconds > 0
