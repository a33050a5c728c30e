"""Every YAML file in the repository, and a step with the full-size recipes."""

import json
import math
from pathlib import Path

import pytest
from accelerate.commands.config.config_args import load_config_from_file
from launching import launcher, run
from scripts import call_with, refusal, weights

from reflect_r1 import ReflectSFTConfig, SDGRPOConfig, load_protocol, load_rollouts
from reflect_r1.cli import train
from reflect_r1.cli.recipes import ScriptArguments, SDGRPOScriptArguments, parse_recipe
from reflect_r1.protocol.loading import BUILTIN
from reflect_r1.protocol.stages import Prompts
from reflect_r1.yaml_files import read_yaml
from study.plan import read_plan

PHASES = ("sft", "warmup", "full_chain")
FILES = [it for folder in ("accelerate_configs", "configs", "src") for it in sorted(Path(folder).rglob("*.y*ml"))]


def recipe(path, *flags):
    classes = (ScriptArguments, ReflectSFTConfig) if "sft" in path else (SDGRPOScriptArguments, SDGRPOConfig)
    data = [] if read_yaml(path).keys() & {"dataset_name", "extends"} else ["--dataset_name", "x"]
    return parse_recipe(*classes, ["--config", path, *data, *flags])


@pytest.mark.parametrize("path", FILES, ids=str)
def test_every_yaml_file_is_read_by_what_it_is_for(path):
    if path.parts[0] == "accelerate_configs":
        assert load_config_from_file(str(path)).num_processes == read_yaml(path)["num_processes"]
    elif path.stem in PHASES:
        script, args = recipe(str(path))
        assert Path(args.output_dir).parts[-2:] == (path.parent.name, getattr(args, "phase", "sft"))
        before = path.with_stem(PHASES[PHASES.index(path.stem) - 1])
        start = f"{path.parent.name}/{before.stem}" if before.exists() else "paper/sft"  # as ablations do
        assert path.stem == "sft" or script.model_name_or_path.endswith(start)
        assert getattr(args, "advantage_scope", "stage") == ("global" if "decoupling" in str(path) else "stage")
        assert not args.protocol or load_protocol(args.protocol).stages
    elif path.stem.startswith("footage_"):
        assert recipe(str(path), "--dataset_name", "x")[1].freeze_vision_tower
    elif path.stem == "study":
        plan = read_plan(path)
        for it in (*plan.variants.values(), *plan.controls.values()):
            assert load_protocol(["configs/demo/protocol.yaml", *it.layers]).max_turn_tokens == 24
    elif "prompts" in (path.stem, path.parent.name):
        assert Prompts.model_validate(read_yaml(path)).stages
    else:
        assert load_protocol(path).stages


@pytest.mark.parametrize("name", ["paper", "released"])
def test_the_full_size_recipes_have_their_sources_settings(name):
    def pick(paper, released):
        return paper if name == "paper" else released

    script, sft = recipe(f"configs/{name}/sft.yaml")
    assert script.model_name_or_path == "Qwen/Qwen2.5-VL-7B-Instruct"
    assert (sft.num_train_epochs, sft.lr_scheduler_type) == pick((1, "cosine"), (4, "linear"))
    assert 8 * sft.per_device_train_batch_size * sft.gradient_accumulation_steps == 32
    assert (load_protocol(sft.protocol).overview.max_frames, sft.max_length, sft.max_grad_norm) == pick(
        (734, None, 1), (60, 24_000, 5)
    )
    for phase in PHASES[1:]:
        _, args = recipe(f"configs/{name}/{phase}.yaml")
        protocol = load_protocol(args.protocol or sft.protocol)
        assert (args.scale_rewards, args.dataset_samples) == pick(("group", None), ("none", [1000, 8000]))
        assert (args.num_train_epochs, args.num_generations, args.learning_rate) == (1, 8, 1e-6)
        assert args.lr_scheduler_type == "cosine" and not args.freeze_vision_tower and args.beta is None

        first, blind, last = protocol.stages.values()
        assert [first.beta, blind.beta, last.beta] == [0.05, 0.05, 0.005]
        assert first.max_turns == last.max_turns == pick(10, 4)
        assert first.warmup == blind.warmup == pick("held", "format_only")
        assert (last.warmup_protects, blind.accuracy.unanswered) == pick((None, -1), (("intuition",), 0))
        assert (last.continues, last.evidence_from) == pick(("intuition", ()), (None, ("intuition",)))
        assert tuple(protocol.overview.model_dump().values()) == (2, 734, 768, 10_240, 4, 192)
        assert (protocol.max_turn_tokens, protocol.search.model) == (512, "google/siglip-so400m-patch14-384")


def small_phases(name, model, data_files, models, folder):
    """The flags of each phase, with a small model, embedder and data set put in, and short turns."""
    for phase in PHASES:
        settings = read_yaml(f"configs/{name}/{phase}.yaml")
        flags = ["--config", f"configs/{name}/{phase}.yaml", "--model_name_or_path", model, "--use_cpu", "true"]
        flags += ["--output_dir", (model := folder / phase), "--max_steps", 1, "--dataloader_num_workers", 1]
        if protocol := settings.get("protocol"):
            extends = protocol if (BUILTIN / f"{protocol}.yaml").exists() else str(Path(protocol).absolute())
            small = {"extends": extends, "search": {"model": str(models / "siglip")}, "max_turn_tokens": 3}
            (folder / f"{phase}.yaml").write_text(json.dumps(small))
            flags += ["--protocol", folder / f"{phase}.yaml"]
        if phase == "sft":
            yield "sft", [*flags, "--dataset_name", data_files["sft"]]
        else:
            flags += ["--dataset_samples", 1, 2] if "dataset_samples" in settings else []
            yield (
                "sdgrpo",
                [*flags, "--reward_funcs", "scripts:token_sum", "--dataset_name", *[data_files["sdgrpo"]] * 2],
            )


def assert_each_phase_took_a_step(folder):
    for phase in PHASES:
        state = json.loads((folder / phase / "trainer_state.json").read_text())
        assert state["global_step"] == 1 and 0 < state["log_history"][0]["grad_norm"] < math.inf


@pytest.mark.parametrize("name", ["paper", "released", "qlora"])
def test_a_step_of_each_phase_with_a_small_model(name, qwen_path, data_files, models, tmp_path):
    for script, flags in small_phases(name, qwen_path, data_files, models, tmp_path):
        call_with(getattr(train, script), *flags, "--dtype", "float32")
    assert_each_phase_took_a_step(tmp_path)
    assert len({weights(tmp_path / phase).double().sum().item() for phase in PHASES}) == 3
    assert (tmp_path / "full_chain" / "quantization.json").exists() == (name == "qlora")
    frames = load_protocol(tmp_path / "full_chain" / "protocol.yaml").overview.max_frames
    assert frames == (128 if name == "qlora" else 734)


@pytest.mark.slow
def test_the_paper_recipe_as_the_manual_launches_it(qwen_path, data_files, models, tmp_path):
    """ZeRO-3 in bfloat16, with loader workers and checkpoints."""
    for script, flags in small_phases("paper", qwen_path, data_files, models, tmp_path):
        command = (*launcher("zero3", precision="bf16"), f"train_{script}.py", *flags, "--bf16", "true")
        run(*command, "--resume_from_checkpoint", PYTHONPATH="tests")
    assert_each_phase_took_a_step(tmp_path)
    assert json.loads((tmp_path / "full_chain" / "config.json").read_text())["dtype"] == "bfloat16"
    assert len(load_rollouts(tmp_path / "full_chain" / "rollouts.jsonl")) == 16


def test_training_takes_a_protocol_in_layers(flags, qwen_path, protocol_file, tmp_path):
    layers = ("--protocol", protocol_file(), "configs/ablations/no_verification/protocol.yaml")
    call_with(train.sdgrpo, *flags("sdgrpo", qwen_path), *layers, "--max_steps", 1, "--output_dir", tmp_path)
    stored = load_protocol(tmp_path / "protocol.yaml")
    assert (list(stored.stages), stored.max_turn_tokens) == (["intuition", "arbitration"], 6)


def test_samples_are_drawn_from_each_file_and_checked(flags, qwen_path, data_files, tmp_path, capsys):
    other = tmp_path / "other.jsonl"
    other.write_text(Path(data_files["sdgrpo"]).read_text().replace('"id": "q', '"id": "other'))
    both = (train.sdgrpo, *flags("sdgrpo", qwen_path), "--dataset_name", data_files["sdgrpo"], other)
    both += ("--output_dir", tmp_path, "--num_train_epochs", 1, "--dataset_samples")
    assert "asks for 4 questions, and" in refusal(capsys, *both, 1, 4)
    assert "1 counts for 2 file(s)" in refusal(capsys, *both, 1)
    call_with(*both, 1, 2)
    asked = {it.question.id for it in load_rollouts(tmp_path / "rollouts.jsonl")}
    assert sorted(name[:-1] for name in asked) == ["other", "other", "q"]
