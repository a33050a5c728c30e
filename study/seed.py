"""One seed of the study: its own videos, one SFT checkpoint, and every variant from that."""

from pathlib import Path

from reflect_r1.demo.pipeline import training_seed
from reflect_r1.demo.prepare import prepare
from reflect_r1.protocol.loading import load_protocol
from study.plan import PROTOCOL, Plan
from study.steps import command, step

DECODINGS = {"greedy": 0, "sampled": 1}  # and their temperatures
_DEMO = Path("configs/demo")
_SFT_PROTOCOL = "configs/study/sft_protocol.yaml"


def run_seed(plan: Plan, seed: int, folder: Path) -> None:
    data = folder / "data"

    def train(name: str, recipe: str, start: str, steps: int, *flags: object) -> str:
        script, dataset = ("train_sft", "traces.jsonl") if recipe == "sft" else ("train_sdgrpo", "rl.jsonl")
        command(
            *(folder, name.replace("/", "."), script, "--config", _DEMO / f"{recipe}.yaml", "--max_steps", steps),
            *("--model_name_or_path", folder / start, "--dataset_name", data / dataset, "--output_dir", folder / name),
            *("--seed", training_seed(seed, recipe), *flags),
        )
        return name

    def evaluate(name: str, model: str, layers: tuple[str, ...], decoding: str) -> None:
        command(
            *(folder, f"{name}.{decoding}", "evaluate", "--data", data / "test.jsonl", "--label", name),
            *("--model_name_or_path", folder / model, "--protocol", PROTOCOL, *layers),
            *("--temperature", DECODINGS[decoding], "--seed", seed, "--batch_size", 24),
            *("--output_dir", folder / decoding / name, "--overwrite"),
        )

    protocol = load_protocol(_SFT_PROTOCOL)
    settings = {"videos": plan.videos, "protocol": protocol.model_dump(mode="json")}
    step(folder, "prepare", settings, prepare, folder, protocol, plan.videos, seed)
    models = {"sft": train("sft", "sft", "untrained", plan.steps["sft"], "--protocol", _SFT_PROTOCOL)}
    for decoding in DECODINGS:
        evaluate("sft", "sft", (), decoding)
    for name, variant in plan.variants.items():
        flags = (*plan.rl_flags, "--logging_steps", 1, "--protocol", PROTOCOL, *variant.layers, *variant.flags)
        start, steps = "sft", plan.steps["warmup"] + plan.steps["full_chain"]
        if variant.warmup:
            start = train(f"{name}/warmup", "warmup", "sft", plan.steps["warmup"], *flags)
            steps = plan.steps["full_chain"]
        models[name] = train(f"{name}/full_chain", "full_chain", start, steps, *flags)
        for decoding in DECODINGS:
            evaluate(name, models[name], variant.layers, decoding)
    for name, control in plan.controls.items():
        evaluate(name, models[control.model], control.layers, "greedy")
