"""Reference, forward and backward of one group: `SDGRPOTrainer` against the plain recipe."""

import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import plain_recipe
import shape
import torch

from reflect_r1 import SDGRPOConfig, SDGRPOTrainer
from reflect_r1.backbones.loading import load_model
from reflect_r1.training.advantages import stage_advantages

_TOLERANCE = 1e-5


def measure(folder: Path, repeats: int, checkpointing: bool) -> dict[str, Any]:
    name, protocol = str(folder / "model"), shape.make_protocol()
    rollouts = shape.make_group(folder, shape.save_model(Path(name)))
    advantages = stage_advantages(torch.randn(len(protocol.stages), len(rollouts)))
    trainer = SDGRPOTrainer(
        name,
        args=SDGRPOConfig(str(folder / "run"), use_cpu=True, report_to="none"),
        train_dataset=[vars(rollouts[0].question) | {"options": None}],
        protocol=protocol,
    )
    trainer.current_gradient_accumulation_steps = 1
    policy, reference = load_model(name), load_model(name)
    with torch.no_grad():  # move the policy off the reference, so that the KL term has a gradient to check
        for ours, theirs in zip(trainer.model.parameters(), policy.parameters(), strict=True):
            theirs.copy_(ours.add_(1e-3 * torch.randn_like(ours)))
    for model in (trainer.model, policy):
        model.train()
        if checkpointing:
            model.activation_checkpointing_enable({"use_reentrant": False})

    # The baseline's tokens and pixels are made here, off the clock. Ours are made on it.
    samples = plain_recipe.make_samples(rollouts, protocol, trainer.backbone, trainer.library.store)
    tree_tokens = 0

    def plain() -> None:
        plain_recipe.backward(policy, reference, samples, advantages, list(trainer.betas.values()))

    def tree() -> None:
        nonlocal tree_tokens
        batch = trainer.prepare_batch(rollouts, advantages)
        trainer.compute_loss(trainer.model, {"batch": batch}).backward()
        tree_tokens = sum(len(it.growth.token_ids) for it in batch.passes)

    rounds = []
    for _ in range(1 + repeats):  # the first round warms up
        rounds.append((_seconds(plain), _seconds(tree)))
        error = plain_recipe.relative_error(*map(plain_recipe.take_gradient, (trainer.model, policy)))
        if not error < _TOLERANCE:
            raise SystemExit(f"The gradients differ by {error:.1e}, so the times cannot be compared.")
    plain_seconds, tree_seconds = zip(*rounds[1:], strict=True)
    ratios = [slow / fast for slow, fast in rounds[1:]]
    return {
        "ratio": median(ratios),
        "ratio_min": min(ratios),
        "ratio_max": max(ratios),
        "plain_seconds": median(plain_seconds),
        "tree_seconds": median(tree_seconds),
        "gradient_error": error,
        "prompt_tokens": int(samples[0][0].places[0]),
        "plain_tokens": sum(sample.inputs["input_ids"].numel() for stage in samples for sample in stage),
        "tree_tokens": tree_tokens,
        "activation_checkpointing": checkpointing,
        "threads": torch.get_num_threads(),
    }


def _seconds(work: Callable[[], None]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started
