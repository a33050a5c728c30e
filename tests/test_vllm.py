"""What we send to vLLM, through its real input processing. `make test-vllm` installs it; cpu_vllm.py has the rest."""

import json
import math
import shutil
from dataclasses import replace

import pytest
import torch
from peft import LoraConfig
from plain_recipe import take_gradient
from scripts import Shadowed, call_with, noise_video, refusal, token_sum
from transformers import BitsAndBytesConfig

from reflect_r1 import Reflector, load_protocol, load_rollouts
from reflect_r1.backbones.loading import load_backbone, load_model
from reflect_r1.backbones.tree import PrefixTree
from reflect_r1.backbones.vision import VisionEncoder
from reflect_r1.cli import evaluate
from reflect_r1.demo.model import QWEN_PICTURE_SIZES
from reflect_r1.errors import UserError
from reflect_r1.protocol.conversation import Message
from reflect_r1.protocol.frames import Frame, Overview
from reflect_r1.protocol.grammar import next_turn_grammar
from reflect_r1.protocol.records import Rollout, StageRecord
from reflect_r1.rollout.engine import Sampling
from reflect_r1.rollout.loop import roll_out
from reflect_r1.rollout.transformers_engine import TransformersEngine
from reflect_r1.rollout.vllm_engine import VLLMEngine, VLLMSettings

vllm = pytest.importorskip("vllm", reason="needs vLLM: run `make test-vllm`")


@pytest.fixture(autouse=True)
def stand_in(monkeypatch):
    from cpu_vllm import CpuLLM

    monkeypatch.setattr(vllm, "LLM", CpuLLM)
    monkeypatch.setattr("trl.generation.vllm_generation.LLM", CpuLLM)
    for name in ("VLLM_NO_USAGE_STATS", "RANK", "LOCAL_RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"):
        monkeypatch.setenv(name, "")  # so that what the code sets is undone
        monkeypatch.delenv(name)


@pytest.fixture
def make_engine(library):
    def make(path, max_model_length=None, **sampling):
        backbone = load_backbone(path)
        llm = VLLMSettings(max_model_length=max_model_length).start(path, backbone)
        return VLLMEngine(llm, backbone, library.store, Sampling(**sampling))

    return make


def processed(engine, *parts):
    messages = [Message("user", parts)]
    return engine.backbone.prompt(messages), engine.llm.process(engine._prompt(messages), engine._sampling_params(1))


@pytest.mark.parametrize("layout", ["paper", "released"])
def test_greedy_tokens_are_our_own_engines_across_searches(
    make_engine, model_path, backbone, library, protocol_file, questions, layout, tmp_path
):
    (tmp_path / "a.srt").write_text("1\n00:00:01,000 --> 00:00:03,000\nA cue, which splits the overview.")
    questions = [questions[0], replace(questions[1], subtitles=str(tmp_path / "a.srt"))]
    ours = Shadowed(TransformersEngine(load_model(model_path), VisionEncoder(backbone, library.store)))
    theirs = Shadowed(make_engine(model_path))
    for engine in (ours, theirs):
        roll_out(questions, load_protocol(protocol_file(layout, max_turn_tokens=2)), engine, library, group_size=2)
    assert theirs.tokens == ours.tokens and len(set(ours.tokens)) > 2


@pytest.mark.parametrize("seconds", [6.0, 641.37, 3599.9])
def test_tokens_and_positions_agree_at_the_papers_length(make_engine, model_path, videos, seconds):
    engine = make_engine(model_path)
    frames = 64 if engine.tiling.fixed_tokens else 734
    times = tuple(round(1.5 + n * seconds / frames, 3) for n in range(frames))
    overview = Overview(videos[0], times, engine.tiling.fit((196, 112)), 1.5, seconds)
    units, request = processed(engine, "Video: ", overview, "and 1.0s", Frame(videos[0], 1.0, (84, 56)), "so?")
    tree = PrefixTree(engine.backbone)
    tree.add(units)
    assert request.prompt_token_ids == tree.growth.token_ids
    positions = engine.llm.positions(request.prompt_token_ids, request.mm_features)
    assert torch.equal(positions, engine.backbone.position_ids(tree.growth.positions(engine.backbone)))


def test_ids_change_exactly_when_the_picture_does(make_engine, qwen_path, videos, tmp_path):
    engine, copy = make_engine(qwen_path), shutil.copy(videos[0], str(tmp_path / "copy.mp4"))

    def id_of(visual):
        engine.forget()
        return processed(engine, visual)[1].mm_features[0].identifier

    frame, overview = Frame(videos[0], 1.0, (56, 56)), Overview(videos[0], (1.0, 2.0), (56, 56), 0.0, 6.0)
    others = [replace(frame, **it) for it in ({"time": 2.0}, {"size": (84, 56)}, {"crop": (0, 0, 0.5, 0.5)})]
    others += [replace(overview, **it) for it in ({"times": (1.0, 3.0)}, {"duration": 5.0}, {"video": videos[1]})]
    ids = [id_of(it) for it in (frame, overview, *others)]
    assert len(set(ids)) == len(ids)
    assert [id_of(replace(it, video=copy)) for it in (frame, overview)] == ids[:2]
    noise_video(tmp_path / "copy.mp4", seed=9)
    assert id_of(replace(frame, video=copy)) not in ids


def test_a_prompt_that_vllm_lays_out_differently_stops_the_run(
    make_engine, qwen_path, protocol, library, questions, monkeypatch
):
    engine = make_engine(qwen_path)
    monkeypatch.setattr(engine.backbone, "processor_options", {"min_pixels": 112 * 112, "max_pixels": 224 * 224})
    with pytest.raises(UserError, match=r"intuition prompt of question q0 differently, from token \d+: .*video_pad"):
        roll_out(questions[:1], protocol, engine, library)


def test_an_overview_too_large_for_vllm_is_refused_at_the_start(qwen_path, make_trainer, tmp_path):
    config = shutil.copytree(qwen_path, tmp_path / "small_pictures") / "processor_config.json"
    config.write_text(config.read_text().replace(str(QWEN_PICTURE_SIZES["longest_edge"]), "100000"))
    with pytest.raises(UserError, match=r"videos of up to \d+ tokens .* may have 10240"):
        make_trainer(str(config.parent), use_vllm=True)


def test_sampling_is_seeded_varied_and_free_of_placeholders(make_engine, qwen_path, protocol, library, questions):
    def sample(seed):
        engine = make_engine(qwen_path, temperature=1.0, seed=seed)
        favoured = torch.zeros(len(engine.backbone.tokenizer))
        favoured[engine.backbone.vision_tokens] = 30.0
        engine.llm.model.lm_head.register_forward_hook(lambda module, args, logits: logits + favoured)
        turns = [it.final.turns[0].token_ids for it in roll_out(questions[:1], protocol, engine, library, 3)]
        assert len(set(turns)) == 3 and not {token for turn in turns for token in turn} & {
            *engine.backbone.vision_tokens
        }
        return turns

    assert sample(1) == sample(1) != sample(2)


def test_a_prompt_over_vllms_length_ends_its_stage(make_engine, qwen_path, protocol, library, questions):
    (rollout,) = roll_out(questions[:1], protocol, make_engine(qwen_path, max_model_length=300), library)
    assert [len(record.turns) for record in rollout.stages.values()] == [0, 1, 0]


@pytest.mark.parametrize("kind", ["whole", "asleep", "lora", "qlora"])
def test_training_samples_from_the_current_weights(model_path, make_trainer, data_files, protocol_file, kind):
    trainer = make_trainer(
        model_path,
        load_protocol(protocol_file(max_turn_tokens=2)),
        reward_funcs=token_sum,
        peft_config=LoraConfig() if "lora" in kind else None,
        quantization_config=BitsAndBytesConfig(load_in_4bit=True) if kind == "qlora" else None,
        **{"use_vllm": True, "vllm_enable_sleep_mode": kind == "asleep", "max_steps": 2, "learning_rate": 1e-2},
        **{"eval_dataset": data_files["sdgrpo"], "eval_steps": 2, "max_tree_tokens": 900},
    )
    trainer.train()
    first, second, evaluation, _ = trainer.state.log_history
    for stage in trainer.protocol.stages:
        # Not 0: the sampler leaves out the placeholders, which a random model gives about 1% of its probability.
        assert max(log[f"{stage}/sampling_logp_difference"] for log in (first, second)) < 0.03
        assert second[f"{stage}/kl"] > 1e-3 and f"eval_{stage}/accuracy" in evaluation
    rounds = ["sleep", *["sync", "generate", "sleep"] * 3] if kind == "asleep" else ["sync", "generate"] * 3
    assert trainer.vllm_generation.llm.calls == rounds
    assert "logprobs" not in open(f"{trainer.args.output_dir}/rollouts.jsonl").read()  # noqa: SIM115


def test_the_importance_ratio_weights_each_stage_of_each_rollout(qwen_path, make_trainer, questions):
    """Rollouts with searches, over several passes. A ratio above 3 drops the policy term, as in TRL."""
    ratios = torch.tensor([[1.0, 2.0, 0.5, 4.0], [0.5, 1.0, 4.0, 2.0], [2.0, 4.0, 1.0, 0.5]])
    advantages = torch.randn(3, 4, generator=torch.Generator().manual_seed(0))
    plain, corrected = (make_trainer(qwen_path, use_vllm=it, max_tree_tokens=1500) for it in (False, True))
    with corrected._engine(Sampling()) as engine:
        rollouts = roll_out(questions[:1], plain.protocol, Shadowed(engine), plain.library, 4)

    batch = plain.prepare_batch(rollouts, advantages * ratios * (ratios <= 3))
    for name, stage_logps, stage_ratios in zip(plain.protocol.stages, batch.ref_logps, ratios, strict=True):
        for rollout, logps, ratio in zip(rollouts, stage_logps.tolist(), stage_ratios, strict=True):
            logps[0] -= math.log(ratio)
            for turn in rollout.stages[name].turns:
                turn.logprobs, logps = tuple(logps[: len(turn.token_ids)]), logps[len(turn.token_ids) :]
    plain.compute_loss(plain.model, {"batch": batch}).backward()
    corrected.compute_loss(corrected.model, {"batch": corrected.prepare_batch(rollouts, advantages)}).backward()
    assert len(batch.passes) > 1
    torch.testing.assert_close(take_gradient(corrected.model), take_gradient(plain.model), atol=1e-4, rtol=1e-3)


def test_evaluation_gives_the_same_rollouts_with_either_engine(models, data_files, protocol_file, tmp_path, capsys):
    arguments = (evaluate.main, "--data", data_files["sdgrpo"], "--protocol", protocol_file(), "--model_name_or_path")
    call_with(*arguments, models / "qwen", "--output_dir", tmp_path / "ours")
    call_with(*arguments, models / "qwen", "--output_dir", tmp_path / "vllm", "--use_vllm")
    assert load_rollouts(tmp_path / "vllm" / "rollouts.jsonl") == load_rollouts(tmp_path / "ours" / "rollouts.jsonl")
    assert json.loads((tmp_path / "vllm" / "metrics.json").read_text())["run"]["versions"]["vllm"] == vllm.__version__
    assert "reflect-r1 merge" in refusal(capsys, *arguments, models / "adapter", "--output_dir", tmp_path, "--use_vllm")


def test_vllm_accepts_the_turn_grammar(models, protocol_file, questions):
    reflector = Reflector.from_pretrained(models / "qwen", protocol_file(), vllm=VLLMSettings())
    engine, rollout = reflector.engine, Rollout(questions[0], stages={"intuition": StageRecord()})
    params = engine._sampling_params(5, next_turn_grammar(reflector.protocol, rollout, "intuition"))
    constraint = engine.llm.process({"prompt_token_ids": [1, 2]}, params).sampling_params.structured_outputs
    assert constraint._backend == "guidance" and "seek_video_frames" in constraint.grammar
