"""The whole method in the demo world, through the same three scripts as a full-size run."""

import subprocess
import sys
import time
from dataclasses import replace
from itertools import chain
from pathlib import Path

from reflect_r1.demo.prepare import prepare
from reflect_r1.evaluation.summary import accuracy_table
from reflect_r1.evaluation.tables import markdown
from reflect_r1.files import read_json
from reflect_r1.protocol.loading import load_protocol
from reflect_r1.viewer.page import write_page
from reflect_r1.viewer.rollouts import load_rollouts, stream_rollouts
from reflect_r1.viewer.summary import Summary

_CONFIGS = Path(__file__).parent / "recipes"  # a link to configs/demo, which a wheel holds as files
_VIDEOS = {"sft": 1500, "rl": 200, "test": 60}
_SHORT_VIDEOS = {"sft": 40, "rl": 4, "test": 4}
_SHORT_STEPS = {"sft": 150, "warmup": 2, "full_chain": 2}


def training_seed(seed: int, recipe: str) -> int:
    """With one seed for both phases, the second would repeat the questions of the first."""
    return 2 * seed + (recipe == "full_chain")


def run_demo(folder: Path, short: bool = False, seed: int = 0) -> str:
    """Returns the table of results. A short run shows that every part works, and learns little."""
    started = time.monotonic()
    data, protocol = folder / "data", load_protocol(_CONFIGS / "protocol.yaml")

    def run(title: str, *command: object) -> None:
        print(f"\n[{time.monotonic() - started:4.0f} s] {title}", file=sys.stderr)
        subprocess.run([sys.executable, *map(str, command)], check=True, stdout=sys.stderr)

    def train(script: str, recipe: str, start: str, dataset: str) -> None:
        run(
            f"Training: {recipe}",
            *("-m", "accelerate.commands.launch", "--num_processes", 1, "--quiet"),
            *("-m", "reflect_r1", script, "--protocol", _CONFIGS / "protocol.yaml"),
            *("--config", _CONFIGS / f"{recipe}.yaml", "--output_dir", folder / recipe),
            *("--seed", training_seed(seed, recipe)),
            *("--model_name_or_path", folder / start, "--dataset_name", data / dataset),
            *(("--max_steps", _SHORT_STEPS[recipe]) if short else ()),
        )

    def evaluate(model: str, output: Path, *flags: object) -> dict[str, object]:
        run(
            f"Evaluating into {output}",
            *("-m", "reflect_r1", "evaluate", "--data", data / "test.jsonl", "--model_name_or_path", folder / model),
            *("--output_dir", output, "--batch_size", 24, "--overwrite", *flags),
        )
        return read_json(output / "metrics.json")

    prepare(folder, protocol, _SHORT_VIDEOS if short else _VIDEOS, seed)
    train("train_sft", "sft", "untrained", "traces.jsonl")
    train("train_sdgrpo", "warmup", "sft", "rl.jsonl")
    train("train_sdgrpo", "full_chain", "warmup", "rl.jsonl")
    control = ("--protocol", "random_frames")
    table = accuracy_table(
        {
            "SFT": evaluate("sft", folder / "sft_results"),
            "SFT + SD-GRPO": evaluate("full_chain", folder),
            "the same, with random frames": evaluate("full_chain", folder / "random_frames_results", *control),
        }
    )
    warmup = load_rollouts(folder / "warmup")
    later = (
        replace(it, step=(it.step or 0) + (warmup[-1].step or 0) + 1) for it in stream_rollouts(folder / "full_chain")
    )
    training = Summary(chain(warmup, later))
    write_page(folder / "report.html", load_rollouts(folder), "The demo", training=training, table=table.text_rows())
    print(f"\n[{time.monotonic() - started:4.0f} s] Done. Rollouts are in {folder / 'report.html'}\n", file=sys.stderr)
    return markdown([table])
