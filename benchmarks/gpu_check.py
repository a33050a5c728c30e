"""Check the tree pass on this GPU: random weights at the real shapes, in bfloat16, with no network.

For each attention kernel it compares one group's gradient with the plain recipe's, and prints time and peak memory.
Then it takes a whole step. It exits with status 1 if anything fails.
"""

import argparse
import gc
import json
import math
import os
import time
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import plain_recipe
import shape
import torch
from torch import Tensor
from training_sides import as_rows
from transformers import AutoModelForImageTextToText

from reflect_r1 import SDGRPOConfig, SDGRPOTrainer
from reflect_r1.backbones.families.qwen2_5_vl import Qwen25VL
from reflect_r1.backbones.kernels import KERNELS
from reflect_r1.cli.running import progress_to_stderr
from reflect_r1.demo.model import qwen_config, qwen_processor
from reflect_r1.protocol.questions import Question
from reflect_r1.protocol.records import Rollout
from reflect_r1.training.advantages import stage_advantages
from reflect_r1.training.tree_pass import TreePass
from reflect_r1.video.store import FrameStore

_TOLERANCE = 0.1  # rounding in bfloat16 gives a few percent, and wrong attention gives about 1
_STEP_TURN_TOKENS = 32  # a random model never ends a turn by itself


def check(name: str, kernels: list[str], max_tree_tokens: int, folder: Path) -> list[dict[str, Any]]:
    rollouts, samples = _group(shape.SHAPES[name][2], folder)
    trainer = _make_trainer(name, rollouts[0].question, max_tree_tokens, folder)
    model, device = trainer.model, trainer.args.device
    advantages = stage_advantages(torch.randn(len(trainer.betas), len(rollouts)))

    def plain(count: int | None = None) -> None:
        on_device = [[sample.to(device) for sample in stage[:count]] for stage in samples]
        plain_recipe.backward(model, model, on_device, advantages[:, :count].to(device), list(trainer.betas.values()))

    def tree() -> None:
        trainer.compute_loss(model, {"batch": trainer.prepare_batch(rollouts, advantages)}).backward()

    plain(1)  # warms up
    rows = [{"run": "plain recipe", "ok": True, **_measure(plain, model)}]
    expected = [it.grad.to("cpu", copy=True) for it in model.parameters()]
    passes = trainer.prepare_batch(rollouts, advantages).passes
    tokens, flops = sum(len(it.growth.token_ids) for it in passes), sum(_model_flops(model, it) for it in passes)
    rows[0]["tokens"] = sum(sample.inputs["input_ids"].numel() for stage in samples for sample in stage)
    for kernel in kernels:
        trainer.args.tree_attention = kernel
        try:
            tree()  # warms up, and compiles
            row = _measure(tree, model)
            row |= {"ratio": rows[0]["seconds"] / row["seconds"], "gradient_error": _error(model, expected)}
            row |= {"tokens": tokens, "tokens_a_second": tokens / row["seconds"]}
            row["model_tflops"] = flops / row["seconds"] / 1e12
            row["ok"] = row["gradient_error"] < _TOLERANCE
        except Exception as error:  # the other kernels are still worth knowing about
            row = {"ok": False, "error": f"{type(error).__name__}: {error}"[:300]}
        rows.append({"run": f"tree, {kernel}", **row})

    trainer.args.tree_attention = "sdpa"
    step = _measure(trainer.train, model)
    log = trainer.state.log_history[0]
    parts = {key: value for key, value in log.items() if key.startswith("seconds/")}
    rows.append({"run": "whole step, sdpa", "ok": 0 < log["grad_norm"] < math.inf, **step, **parts})
    return [{"shape": name, **row} for row in rows]


@lru_cache(1)  # 3B and 7B take the same pixels, which are slow to prepare
def _group(lengths: shape.Lengths, folder: Path) -> tuple[list[Rollout], list[list[plain_recipe.Sample]]]:
    tokenizer, protocol = shape.make_tokenizer(), shape.make_protocol(folder, lengths)
    backbone = Qwen25VL(qwen_processor(tokenizer), qwen_config(tokenizer, *shape.SHAPES["7B"][:2]))
    rollouts = shape.make_group(shape.make_question(folder, lengths), protocol, lengths)
    return rollouts, plain_recipe.make_samples(rollouts, protocol, backbone, FrameStore(protocol.search))


def _make_trainer(name: str, question: Question, max_tree_tokens: int, folder: Path) -> SDGRPOTrainer:
    text, vision, lengths = shape.SHAPES[name]
    tokenizer, protocol = shape.make_tokenizer(), shape.make_protocol(folder, lengths)
    args = SDGRPOConfig(
        str(folder / "run"),
        **{"beta": 0.0, "bf16": False, "optim": "sgd"},  # a second model and Adam would not fit beside 7B on one GPU
        **{"num_generations": lengths.group_size, "per_device_train_batch_size": lengths.group_size},
        **{"max_steps": 1, "logging_steps": 1, "save_strategy": "no", "max_tree_tokens": max_tree_tokens},
    )
    torch.manual_seed(0)
    with args.device:
        model = AutoModelForImageTextToText.from_config(qwen_config(tokenizer, text, vision), dtype=torch.bfloat16)
    trainer = SDGRPOTrainer(
        model,
        lambda rollout, **columns: [it.index for it in rollout],  # a random model earns none of the protocol's rewards
        args=args,
        train_dataset=as_rows([question]),
        processing_class=qwen_processor(tokenizer),
        protocol=protocol.model_copy(update={"max_turn_tokens": min(_STEP_TURN_TOKENS, lengths.turn_tokens)}),
    )
    trainer.ref_model, trainer.current_gradient_accumulation_steps = model, 1  # so the reference pass is timed too
    model.train().activation_checkpointing_enable({"use_reentrant": False})
    return trainer


def _measure(work: Callable[[], Any], model: Any) -> dict[str, float]:
    model.zero_grad()
    on_gpu = model.device.type == "cuda"
    if on_gpu:
        torch.cuda.synchronize()
        torch.cuda.reset_peak_memory_stats()
    started = time.perf_counter()
    work()
    if on_gpu:
        torch.cuda.synchronize()
    seconds = {"seconds": time.perf_counter() - started}
    return seconds | ({"peak_gib": torch.cuda.max_memory_allocated() / 2**30} if on_gpu else {})


def _model_flops(model: Any, tree_pass: TreePass) -> float:
    """Of the reference's forward pass, and the policy's forward and backward. Recomputation does not count."""

    def weights(module: Any) -> int:
        return sum(it.numel() for it in module.parameters())

    text, tower, ids = model.model.language_model, model.model.visual, tree_pass.growth.token_ids
    whole_layers = len(text.layers) - 1  # the last runs only where there is a label
    pairs = sum(it.length * (len(it.slots) - it.length / 2) for it in tree_pass.growth.branches)
    shown = ids.count(model.config.image_token_id) + ids.count(model.config.video_token_id)
    products = (
        whole_layers * (weights(text.layers[0]) * len(ids) + 2 * text.config.hidden_size * pairs)
        + (weights(text.layers[-1]) + weights(model.lm_head)) * len(tree_pass.labels)
        + (weights(tower.blocks) * tower.spatial_merge_unit + weights(tower.merger)) * shown
    )
    return 4 * 2 * products


def _error(model: Any, expected: list[Tensor]) -> float:
    """Relative, over the whole gradient. One tensor at a time, since there is no room for a copy of it."""
    difference = size = 0.0
    for parameter, gradient in zip(model.parameters(), expected, strict=True):
        gradient = gradient.to(parameter.device).float()
        difference += (parameter.grad.float() - gradient).square().sum().item()
        size += gradient.square().sum().item()
    return math.sqrt(difference / size)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", nargs="+", choices=shape.SHAPES, default=["3B", "7B"])
    parser.add_argument("--kernels", nargs="+", choices=KERNELS, default=list(KERNELS))
    parser.add_argument("--max_tree_tokens", type=int, default=SDGRPOConfig.max_tree_tokens)
    parser.add_argument("--json", action="store_true", help="print a line of JSON for each run")
    args = parser.parse_args(argv)
    if not torch.cuda.is_available() and args.shapes != ["tiny"]:
        parser.error("there is no GPU here. `--shapes tiny --kernels sdpa` tries this script on a CPU")

    device, passed = torch.cuda.get_device_name() if torch.cuda.is_available() else "cpu", True
    with TemporaryDirectory() as folder:
        os.environ["REFLECT_R1_CACHE"] = str(Path(folder) / "cache")
        for name in args.shapes:
            with progress_to_stderr():
                rows = check(name, args.kernels, args.max_tree_tokens, Path(folder))
            gc.collect()  # a trainer is full of cycles, and the next shape needs its memory
            for row in rows:
                passed &= row["ok"]
                print(json.dumps({"device": device, **row}) if args.json else _line(device, row), flush=True)
    raise SystemExit(0 if passed else 1)


def _line(device: str, row: dict[str, Any]) -> str:
    figures = [f"{key} {value:.3g}" for key, value in row.items() if isinstance(value, float)]
    verdict = "ok" if row["ok"] else "FAILED"
    return f"{device}  {row['shape']:5}{row['run']:18}{verdict:8}{', '.join(figures)}{row.get('error', '')}"


if __name__ == "__main__":
    main()
