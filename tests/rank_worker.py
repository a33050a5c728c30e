"""Two updates of each trainer, on however many processes this is launched with. Each rank notes what it did."""

import json
import sys
from pathlib import Path

from reflect_r1.cli.running import loading_libraries

with loading_libraries():
    import torch
    from scripts import Shadowed, answer, varied_turns

    from reflect_r1 import ReflectSFTConfig, ReflectSFTTrainer, SDGRPOConfig, SDGRPOTrainer
    from reflect_r1.backbones.vision import VisionEncoder
    from reflect_r1.rollout.transformers_engine import TransformersEngine
    from reflect_r1.training import tree_trainer

# With so large an epsilon, Adam's update is proportional to the gradient, and a wrong scale shows.
LINEAR_ADAM = {"adam_epsilon": 1e3, "learning_rate": 30.0, "lr_scheduler_type": "constant", "max_grad_norm": 1e6}
# By default a model this small would never be sharded or released, and its gradients would fill one bucket.
AS_IF_LARGE = {
    **{"stage3_param_persistence_threshold": 100, "stage3_max_reuse_distance": 0, "stage3_max_live_parameters": 20_000},
    **{"stage3_prefetch_bucket_size": 10_000, "reduce_bucket_size": 10_000, "allgather_bucket_size": 10_000},
}
CASES = ("sft", "rl", "rl_uneven", "rl_lora")


def uneven_turns(rollout):
    """One question never searches."""
    if rollout.question.id == "q0":
        return varied_turns(rollout)
    return {stage: [answer("AB"[rollout.index % 2])] for stage in ("intuition", "verification", "arbitration")}


def by_question(id, rollout, **kwargs):
    return [attempt.index * (1 if name == "q0" else -1) for name, attempt in zip(id, rollout, strict=True)]


def as_if_large(args):
    if args.deepspeed_plugin:
        for config in (args.deepspeed_plugin.deepspeed_config, args.deepspeed_plugin.hf_ds_config.config):
            config["zero_optimization"].update(AS_IF_LARGE)
    return args


def make_trainer(case, inputs, output_dir, ranks):
    settings = {"output_dir": str(output_dir), "max_tree_tokens": 1200, "save_strategy": "no", "max_steps": 2}
    settings |= {
        "protocol": str(inputs / "protocol.yaml"),
        "logging_steps": 1,
        "ddp_bucket_cap_mb": 0,
        "use_cpu": True,
        **LINEAR_ADAM,
    }
    if case == "sick":  # an update that is skipped, and then the two of "sft"
        settings |= {"max_steps": 3}
    if case in ("sft", "sick"):
        args = as_if_large(ReflectSFTConfig(per_device_train_batch_size=2 // ranks, **settings))
        return ReflectSFTTrainer(str(inputs / "qwen"), args, inputs / "traces.jsonl")
    model, questions = "qwen", "two.jsonl"
    settings |= {"num_generations": 4, "per_device_train_batch_size": 8 // ranks, "shuffle_dataset": False}
    if case == "rl":  # every rank searches; updates accumulate; an odd number of questions is evaluated
        questions = "four.jsonl"
        settings |= {"gradient_accumulation_steps": 2, "eval_dataset": str(inputs / "three.jsonl"), "eval_steps": 1}
        settings |= {"per_device_eval_batch_size": 1}
    elif case == "rl_uneven":  # with no overview, the rank that never searches has no frame at all
        model, settings["protocol"] = "qwen3", str(inputs / "no_overview.yaml")
    else:
        model = "adapter"
    return SDGRPOTrainer(
        str(inputs / model), by_question, args=as_if_large(SDGRPOConfig(**settings)), train_dataset=inputs / questions
    )


def spoil_the_first_step(trainer):
    """On the last rank alone."""
    total = trainer._sum_over_passes

    def spoiled(model, passes, loss_of):
        sick = trainer.state.global_step == 0 and trainer.accelerator.is_last_process
        return total(model, passes, lambda it: loss_of(it) + (torch.inf if sick else 0))

    trainer._sum_over_passes = spoiled


def main(inputs, output, ranks, *cases):
    notes, features = {}, VisionEncoder.features

    def engine(model, vision, sampling):
        # The real engine answers every turn too, on the weights that the trainer gathered for it.
        notes["engines"].append(
            Shadowed(TransformersEngine(model, vision), varied_turns if case == "rl" else uneven_turns)
        )
        return notes["engines"][-1]

    def count_frames(self, model, visuals):
        notes["frames"] += len(visuals)
        return features(self, model, visuals)

    tree_trainer.TransformersEngine, VisionEncoder.features = engine, count_frames
    for case in cases:
        notes.update(engines=[], frames=0, passes=[])
        trainer = make_trainer(case, Path(inputs), Path(output) / case, int(ranks))
        equalize = trainer._equalize
        trainer._equalize = lambda passes, equalize=equalize: notes["passes"].append(len(passes)) or equalize(passes)
        if case == "sick":
            spoil_the_first_step(trainer)
        trainer.train()
        trainer.save_model()

        accelerator = trainer.accelerator
        facts = {
            "world_size": accelerator.num_processes,
            "wrapper": type(trainer.model_wrapped).__name__,
            "zero": trainer.is_deepspeed_enabled and trainer.model_wrapped.zero_optimization_stage(),
            "offload": trainer.is_deepspeed_enabled and trainer.model_wrapped.zero_cpu_offload(),
            "sharded": sum(it.numel() == 0 for it in trainer.model.parameters()),
            "reference": getattr(trainer, "ref_model", None) is not None,
            "sampled": [tokens for it in notes["engines"] for tokens in it.tokens],
            "frames": notes["frames"],
            "passes": notes["passes"],
            "logs": trainer.state.log_history,
        }
        (Path(output) / f"{case}.{accelerator.process_index}.json").write_text(json.dumps(facts))
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
