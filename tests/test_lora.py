"""Adapters, from SFT through both phases to a merged model."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import bitsandbytes
import pytest
import torch
from peft import LoraConfig
from plain_recipe import log_probs, make_samples
from scripts import Script, call_with, refusal, token_sum, varied_turns
from torch.nn.utils import parameters_to_vector
from transformers import AutoModelForImageTextToText, AutoProcessor, BitsAndBytesConfig

from reflect_r1 import Reflector, load_protocol
from reflect_r1.backbones.loading import load_backbone, load_model
from reflect_r1.cli import train
from reflect_r1.cli.main import main
from reflect_r1.errors import UserError
from reflect_r1.rollout.loop import roll_out
from reflect_r1.training.lora import plan_adapter

QLORA = ("--load_in_4bit", "true")


def logps(model, samples):
    with torch.no_grad():
        return torch.cat([log_probs(model.eval(), sample) for stage in samples for sample in stage])


@pytest.mark.parametrize("quantized", [(), QLORA], ids=["lora", "qlora"])
def test_an_adapter_is_handed_on_and_each_phase_is_anchored_to_the_last(
    model_path, flags, make_trainer, protocol, library, questions, tmp_path, quantized, monkeypatch
):
    monkeypatch.setattr(bitsandbytes.nn.modules, "has_avx512bf16", lambda: True)  # as on CPUs that repack weights
    sft, warmup, full_chain, merged = (tmp_path / name for name in ("sft", "warmup", "full_chain", "merged"))
    call_with(train.sft, *flags("sft", model_path), "--use_peft", *quantized, "--max_steps", 2, "--output_dir", sft)
    for start, phase in ((sft, warmup), (warmup, full_chain)):
        call_with(train.sdgrpo, *flags("sdgrpo", start), "--phase", phase.name, "--max_steps", 2, "--output_dir", phase)
        first, second, _ = json.loads((phase / "trainer_state.json").read_text())["log_history"]
        assert all(first[f"{stage}/kl"] == 0 < second[f"{stage}/kl"] for stage in protocol.stages)
        assert not (phase / "ref").exists() and not (phase / "model.safetensors").exists()

    backbone = load_backbone(str(full_chain))
    rollouts = roll_out(questions[:1], protocol, Script(varied_turns, backbone), library, 1)
    samples = make_samples(rollouts, protocol, backbone, library.store)
    by_model = {it: logps(load_model(str(it)), samples) for it in (model_path, sft, warmup, full_chain)}
    assert len({round(it.sum().item(), 2) for it in by_model.values()}) == 4

    # After a step away from it, the reference is still the model that the phase began with.
    trainer = make_trainer(str(warmup), max_steps=1, learning_rate=1e-2, reward_funcs=lambda **it: range(4))
    trainer.train()
    reference = trainer.prepare_batch(rollouts, torch.zeros(3, 1)).ref_logps
    torch.testing.assert_close(reference[reference != 0], by_model[warmup], atol=1e-4, rtol=0)
    assert (logps(trainer.model, samples) - by_model[warmup]).abs().max() > 1e-2
    four_bit = {name for name, it in trainer.model.named_modules() if type(it) is bitsandbytes.nn.Linear4bit}
    adapted = {name for name, it in trainer.model.named_parameters() if it.requires_grad}
    assert bool(four_bit) == bool(quantized) and len(adapted) == 2 * 7 * 2  # layers, projections, A and B
    assert all("language_model" in name or "text_model" in name for name in four_bit | adapted)

    call_with(main, "merge", full_chain, "--output_dir", merged)
    plain = AutoModelForImageTextToText.from_pretrained(merged)
    assert not getattr(plain, "is_quantized", False) and AutoProcessor.from_pretrained(merged)
    torch.testing.assert_close(logps(plain, samples), by_model[full_chain], atol=1e-4, rtol=0)
    assert load_protocol(merged / "protocol.yaml") == protocol
    if not quantized:
        unmerged = AutoModelForImageTextToText.from_pretrained(full_chain)
        torch.testing.assert_close(logps(unmerged, samples), by_model[full_chain])
    answers = [
        Reflector.from_pretrained(it).ask(questions[0].video, "What?", constrain=False).stages
        for it in (full_chain, merged)
    ]
    assert answers[0] == answers[1]


def test_an_adapter_opens_from_another_folder_and_names_a_base_that_moved(flags, qwen_path, tmp_path, monkeypatch):
    shutil.copytree(qwen_path, tmp_path / "base")
    with monkeypatch.context() as patch:
        patch.chdir(tmp_path)
        call_with(train.sft, *flags("sft", "base"), "--use_peft", "--max_steps", 1, "--output_dir", "sft")
    assert load_model(str(tmp_path / "sft")).peft_config["default"].r == 16
    shutil.rmtree(tmp_path / "base")
    with pytest.raises(UserError, match=r"the base in .*adapter_config\.json"):
        load_backbone(str(tmp_path / "sft"))


def test_qlora_in_bfloat16_keeps_updates_too_small_for_that_type(qwen_path, make_trainer, protocol_file):
    protocol = load_protocol(protocol_file(prompts=str(Path("configs/demo/prompts.yaml").absolute())))
    trainer = make_trainer(
        qwen_path, protocol, reward_funcs=token_sum, peft_config=LoraConfig(init_lora_weights=False),
        quantization_config=BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_compute_dtype="bfloat16"),
        model_init_kwargs={"dtype": "bfloat16"}, bf16=True, max_steps=1, learning_rate=1e-6,
    )  # fmt: skip
    trained = [it for it in trainer.model.parameters() if it.requires_grad]
    before = parameters_to_vector(trained).detach()
    trainer.train()
    assert (parameters_to_vector(trained) != before).float().mean() > 0.9


def test_a_frozen_tower_gets_no_adapter(qwen_path, make_trainer, tmp_path):
    config = LoraConfig(target_modules=["gate_proj"])  # the tower has layers of that name too
    frozen = make_trainer(qwen_path, peft_config=config, freeze_vision_tower=True)
    assert not any("visual" in name and "lora" in name for name, _ in frozen.model.named_parameters())
    make_trainer(qwen_path, peft_config=config).save_model(str(tmp_path / "in_tower"))
    with pytest.raises(UserError, match="layers in the tower"):
        make_trainer(str(tmp_path / "in_tower"), freeze_vision_tower=True)


def test_qlora_under_zero3_is_refused(qwen_path):
    args = SimpleNamespace(freeze_vision_tower=False, deepspeed_plugin=SimpleNamespace(zero_stage=3))
    with pytest.raises(UserError, match="ZeRO-3 cannot shard"):
        plan_adapter(qwen_path, load_backbone(qwen_path), args, LoraConfig(), BitsAndBytesConfig(load_in_4bit=True))


def test_settings_that_would_be_ignored_or_do_harm_are_refused(flags, models, tmp_path, capsys):
    whole = (train.sft, *flags("sft", models / "qwen"), "--output_dir", tmp_path)
    adapter = (train.sft, *flags("sft", models / "adapter"), "--output_dir", tmp_path)
    assert "Add `use_peft: true`" in refusal(capsys, *whole, *QLORA)
    assert "`lora_r` cannot be changed" in refusal(capsys, *whole, "--lora_r", 4)
    assert "is an adapter with lora_r 8" in refusal(capsys, *adapter, "--use_peft", "--lora_r", 4)
    assert "which it starts from" in refusal(
        capsys, *adapter, "--output_dir", models / "qwen", "--overwrite_output_dir"
    )
    assert "no adapter to merge" in refusal(capsys, main, "merge", models / "qwen", "--output_dir", tmp_path / "new")
    assert "not an empty folder" in refusal(capsys, main, "merge", models / "adapter", "--output_dir", models / "qwen")
