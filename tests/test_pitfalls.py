"""Faults that similar trainers have had, where no other file is the natural home of the test."""

import gc
import shutil
import tracemalloc
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from peft import LoraConfig
from scripts import Script, Shadowed, noise_video, token_sum, varied_turns
from transformers import TrainerCallback

from reflect_r1 import Reflector, ReflectSFTConfig, ReflectSFTTrainer, load_protocol
from reflect_r1.readers.traces import TraceReader
from reflect_r1.rollout.loop import roll_out
from reflect_r1.rollout.transformers_engine import TransformersEngine
from reflect_r1.synthesis.synthesize import synthesize
from reflect_r1.synthesis.teacher import LabelTeacher
from reflect_r1.training import tree_trainer

STAGES = ["intuition", "verification", "arbitration"]


@pytest.fixture
def make_sft(tmp_path, protocol):
    def make(model, questions, protocol=protocol, **settings):
        synthesize(questions, protocol, LabelTeacher(protocol), tmp_path / "traces.jsonl")
        args = ReflectSFTConfig(str(tmp_path), use_cpu=True, logging_steps=1, save_strategy="no", **settings)
        return ReflectSFTTrainer(model, args, tmp_path / "traces.jsonl", protocol=protocol)

    return make


def test_a_long_trace_gets_a_smaller_overview_and_is_never_cut(model_path, make_sft, protocol_file, questions):
    protocol = load_protocol(protocol_file(overview={"max_frames": 12}))

    def collated(max_length):
        trainer = make_sft(model_path, questions[:1], protocol, max_length=max_length, max_tree_tokens=1)
        batch = trainer.data_collator(list(trainer.train_dataset))
        assert trainer.compute_loss(trainer.model, batch).isfinite()  # features and placeholders still match
        lengths = [len(it.growth.token_ids) for it in batch["passes"]]
        return sorted(lengths), sum(len(it.labels) for it in batch["passes"]), batch["too_long"]

    (blind, *_, longest), labels, _ = collated(None)
    lengths, kept, too_long = collated(longest - 1)
    assert lengths[-1] < longest and (kept, too_long) == (labels, 0)
    lengths, kept, too_long = collated(blind)
    assert (lengths, too_long) == ([blind], 1) and 0 < kept < labels


def test_sampled_ids_are_trained_on_though_the_tokenizer_would_give_others(model_path, make_trainer, questions):
    trainer = make_trainer(model_path)
    backbone = trainer.backbone
    (rollout,) = roll_out(questions[:1], trainer.protocol, Script(varied_turns, backbone), trainer.library)
    spelled = {}
    for name, record in rollout.stages.items():
        for turn in record.turns:
            turn.token_ids = (*(it for letter in turn.text for it in backbone.encode_text(letter)), backbone.end_token)
            assert backbone.reply_text(turn.token_ids) == turn.text and turn.token_ids != backbone.reply_tokens(
                turn.text
            )
            spelled.setdefault(STAGES.index(name), []).extend(turn.token_ids)
    (tree_pass,) = trainer.prepare_batch([rollout], torch.zeros(3, 1)).passes
    labels = list(zip(tree_pass.rows, tree_pass.labels, strict=True))
    assert {row: [label for of, label in labels if of == row] for row in range(3)} == spelled


def test_another_video_changes_the_log_probs_in_sft_and_in_evaluation(
    model_path, make_sft, protocol, questions, tmp_path
):
    def says_a(rollout):
        return {stage: ["<think>so</think><answer>A</answer>"] for stage in STAGES}

    trainer, losses, logits = make_sft(model_path, questions), [], []
    reflector = Reflector.from_pretrained(model_path, protocol)
    for question in questions:
        (trace,) = roll_out([question], protocol, Script(says_a), trainer.library)
        (tmp_path / "one.jsonl").write_text(trace.to_json())
        ((place, _),) = TraceReader(protocol).scan(tmp_path / "one.jsonl")
        losses.append(trainer.compute_loss(trainer.model, trainer.data_collator([place])).item())
        seen = []
        hook = reflector.engine.model.lm_head.register_forward_hook(
            lambda module, args, out, seen=seen: seen.append(out)
        )
        reflector.ask(question.video, question.question, constrain=False)
        hook.remove()
        logits.append(next(it for it in seen if it.numel()))
    assert abs(losses[0] - losses[1]) > 1e-4 and (logits[0] - logits[1]).abs().max() > 1e-3


def test_each_steps_rollouts_come_from_its_own_weights(model_path, make_trainer, questions, monkeypatch):
    """With one question, anything cached from the first step would fit the second."""
    trainer = make_trainer(model_path, questions=questions[:1], reward_funcs=token_sum, max_steps=2, learning_rate=0.1)
    features, used = trainer.vision.features, []

    def checked(model, visuals):
        found = features(model, visuals)
        if visuals and not model.training and model is trainer.model.base_model:
            torch.testing.assert_close(found, trainer.backbone.encode(model, visuals, trainer.library.store))
            used.append((trainer.state.global_step, found[0]))
        return found

    monkeypatch.setattr(trainer.vision, "features", checked)
    trainer.train()
    assert not torch.allclose(dict(reversed(used))[0], dict(reversed(used))[1])


@pytest.mark.parametrize(
    "settings", [{"beta": 0.0}, {"peft_config": LoraConfig(lora_dropout=0.5)}], ids=["no KL", "LoRA with KL"]
)
def test_several_updates_on_one_batch_clip_in_every_stage(qwen_path, make_trainer, scripted, settings):
    trainer = make_trainer(qwen_path, num_iterations=3, max_steps=3, learning_rate=1e-2, **settings)
    trainer.train()
    first, *later, _ = trainer.state.log_history
    for stage in STAGES:
        assert first[f"{stage}/clip_ratio/region_mean"] == 0 < later[-1][f"{stage}/clip_ratio/region_mean"]
        assert (later[-1].get(f"{stage}/kl", 0) > 0) == ("beta" not in settings)


def test_sft_skips_counts_and_logs_a_video_that_fails_in_the_run(qwen_path, make_sft, questions, tmp_path, caplog):
    lost = replace(questions[0], id="lost", video=shutil.copy(questions[0].video, str(tmp_path / "lost.mp4")))
    trainer = make_sft(qwen_path, [lost, questions[1]], per_device_train_batch_size=1, max_steps=2)
    Path(lost.video).write_bytes(b"damaged")
    trainer.train()
    assert sorted((log["failed"], log["grad_norm"] > 0) for log in trainer.state.log_history[:2]) == [(0, 1), (1, 0)]
    assert "Trace lost is skipped" in caplog.text and "lost.mp4" in caplog.text


@pytest.mark.slow
def test_host_memory_stays_flat_over_ever_new_videos(
    qwen_path, make_trainer, protocol_file, questions, tmp_path, monkeypatch
):
    monkeypatch.setattr("reflect_r1.video.store._OPEN_VIDEOS", 2)  # so that the bounded caches fill early
    monkeypatch.setattr("reflect_r1.video.embedding._VECTORS_IN_MEMORY", 100)
    monkeypatch.setattr(tree_trainer, "TransformersEngine", lambda *args: Shadowed(TransformersEngine(*args)))
    videos = [noise_video(tmp_path / f"{seed}.mp4", seed, frames=240) for seed in range(24)]
    asked = [replace(questions[0], id=video, video=video) for video in videos]
    held = {}

    class Measure(TrainerCallback):
        def on_step_end(self, args, state, control, **kwargs):
            if state.global_step == 8:
                tracemalloc.start()
            if state.global_step in (12, 24):
                gc.collect()
                tensors = sum(it.nbytes for it in gc.get_objects() if type(it) is torch.Tensor)
                held[state.global_step] = tracemalloc.get_traced_memory()[0] + tensors

    trainer = make_trainer(qwen_path, load_protocol(protocol_file(max_turn_tokens=1)), asked, max_steps=24)
    trainer.add_callback(Measure())
    try:
        trainer.train()
    finally:
        tracemalloc.stop()
    one_video = sum(map(len, trainer.library.store.open(videos[0]).pictures))
    assert (held[24] - held[12]) / 12 < one_video / 10
