"""Each benchmark at a tiny size, for its check that both sides agree. No test here reads a time."""

import json
from dataclasses import replace

import plain_recipe
import pytest
import run
import torch
from scripts import Script, varied_turns

from reflect_r1.backbones.attention import headless
from reflect_r1.backbones.last_layer import _KeptRows
from reflect_r1.backbones.loading import load_backbone, load_model
from reflect_r1.protocol.frames import Frame
from reflect_r1.rollout.loop import roll_out
from reflect_r1.training import tree_trainer


@pytest.fixture
def measured(capsys, monkeypatch):
    monkeypatch.setenv("REFLECT_R1_CACHE", "restored afterwards")

    def measure(name):
        run.main([name, "--shape", "tiny", "--repeats", "1", "--json"])
        return json.loads(capsys.readouterr().out)

    return measure


@pytest.mark.parametrize("name", ["step", "step_released", "train_pass", "trl", "sft", "evaluate"])
def test_both_sides_agree(measured, name):
    errors = [value for key, value in measured(name).items() if key.endswith("_error")]
    assert errors and max(errors) < 1e-5


def test_ingest_gives_decords_frames(measured):
    pytest.importorskip("decord")
    result = measured("ingest")
    assert result["candidates"] == 40 and result["time_gap"] <= 0.25


def test_a_wrong_result_gets_no_ratio(measured, monkeypatch):
    widen = _KeptRows._widen
    monkeypatch.setattr(_KeptRows, "_widen", lambda *args: 1.01 * widen(*args))
    with pytest.raises(SystemExit, match="disagree"):
        measured("step")


def test_the_last_layer_runs_only_where_a_token_is_predicted(model_path, make_trainer, questions):
    trainer, rows = make_trainer(model_path), []
    rollouts = roll_out(questions[:1], trainer.protocol, Script(varied_turns, trainer.backbone), trainer.library, 4)
    batch = trainer.prepare_batch(rollouts, torch.ones(3, 4))
    for layer in headless(trainer.model).get_decoder().layers:
        layer.mlp.up_proj.register_forward_pre_hook(lambda module, args: rows.append(args[0].size(1)))
    trainer.compute_loss(trainer.model, {"batch": batch})
    assert rows == [len(batch.passes[0].growth.token_ids), len(set(batch.passes[0].slots))]


@pytest.mark.parametrize("family", ["qwen", "qwen3"])
def test_windows_of_many_lengths_in_any_order(models, library, videos, family):
    backbone, (ours, stock) = load_backbone(str(models / family)), (load_model(str(models / family)) for _ in range(2))
    frames = [Frame(videos[0], time, size) for time, size in enumerate([(200, 150), (56, 56), (300, 120), (200, 150)])]
    inputs = plain_recipe.model_inputs(frames, backbone, library.store)
    expected = backbone._features(stock.model.get_image_features(inputs["pixel_values"], inputs["image_grid_thw"]))
    torch.testing.assert_close(backbone.encode(ours.model, frames, library.store), expected)


@pytest.mark.parametrize(("limit", "batches"), [(16, [12]), (8, [8, 4]), (1, [4, 4, 4])])
def test_micro_batches_are_sampled_together_and_trained_apart(
    qwen_path, make_trainer, questions, monkeypatch, limit, batches
):
    sizes = []

    class Counting(Script):
        def generate(self, requests):
            sizes.extend([len(requests)] * (requests[0].stage == "verification"))
            return super().generate(requests)

    monkeypatch.setattr(
        tree_trainer, "TransformersEngine", lambda _, vision, __: Counting(varied_turns, vision.backbone)
    )
    three = [*questions, replace(questions[0], id="third")]
    trainer = make_trainer(qwen_path, questions=three, gradient_accumulation_steps=3, rollout_batch_size=limit)
    prepared = trainer._generate_and_score_completions([it for it in three for _ in range(4)])
    assert sizes == batches
    assert [{it.video for it in batch.passes[0].growth.visuals} for batch in prepared] == [{it.video} for it in three]
