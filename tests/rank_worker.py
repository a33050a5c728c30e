"""One update of each trainer, on however many processes this is launched with."""

import sys
from pathlib import Path

import torch
from scripts import Script, answer, varied_turns

from reflect_r1 import ReflectSFTConfig, ReflectSFTTrainer, SDGRPOConfig, SDGRPOTrainer
from reflect_r1.training import sdgrpo_trainer


def uneven_turns(rollout):
    """One question never searches, so its rank has fewer turns, fewer passes, and a pass with no frames."""
    if rollout.question.id == "q0":
        return varied_turns(rollout)
    return {stage: [answer("AB"[rollout.index % 2])] for stage in ("intuition", "verification", "arbitration")}


def by_question(id, rollout, **kwargs):
    return [attempt.index * (1 if name == "q0" else -1) for name, attempt in zip(id, rollout, strict=True)]


def main(model, protocol, folder, world_size):
    sdgrpo_trainer.TransformersEngine = lambda model, vision, sampling: Script(uneven_turns, vision.backbone)
    folder, per_rank = Path(folder), 2 // int(world_size)
    settings = {
        **{"use_cpu": True, "protocol": protocol, "max_tree_tokens": 1200, "save_strategy": "no", "max_steps": 1},
        **{"optim": "sgd", "learning_rate": 0.1, "max_grad_norm": 1e6},  # so that the update is the gradient
    }
    args = ReflectSFTConfig(str(folder / f"sft{world_size}"), per_device_train_batch_size=per_rank, **settings)
    sft = ReflectSFTTrainer(model, args, folder / "traces.jsonl")
    args = SDGRPOConfig(
        str(folder / f"rl{world_size}"), num_generations=4, per_device_train_batch_size=4 * per_rank, **settings
    )
    for trainer in (sft, SDGRPOTrainer(model, by_question, args=args, train_dataset=folder / "questions.jsonl")):
        assert trainer.accelerator.num_processes == int(world_size)
        trainer.train()
        trainer.save_model()
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
