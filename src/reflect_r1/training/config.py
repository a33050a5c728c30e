"""Training settings: TRL's, and those that this method adds."""

from dataclasses import dataclass, field, fields
from typing import Any

import torch
from trl import GRPOConfig, SFTConfig

from reflect_r1.backbones.kernels import KERNELS
from reflect_r1.errors import UserError
from reflect_r1.training.health import WINDOW


def _setting(default: Any, help: str, **flag: Any) -> Any:
    return field(default=default, metadata={"help": help, **flag})


def refuse_changes(settings: Any, reasons: dict[str, str]) -> None:
    """A setting that would be silently ignored is an error."""
    for setting in fields(settings):
        if setting.name in reasons and getattr(settings, setting.name) != setting.default:
            raise UserError(f"`{setting.name}` cannot be changed: {reasons[setting.name]}.")


@dataclass
class TreeSettings:
    """What both trainers add to TRL's settings."""

    protocol: list[str] | None = _setting(None, "Names or files, as layers. By default the checkpoint's, or paper.")
    dataset_format: list[str] | None = _setting(None, "A published format's name, for all the data or for each part.")
    video_root: str | None = _setting(None, "Where relative video paths start. The default is the data file's folder.")
    freeze_vision_tower: bool = _setting(False, "Leave the vision tower as it is, and keep its features on disk.")
    max_tree_tokens: int = _setting(32_768, "A larger tree is split into several passes, with the same gradient.")
    tree_attention: str = _setting("sdpa", "The tree pass's kernel: sdpa, or on a GPU varlen or flex.")
    max_failed_videos: int = _setting(20, f"Stop if more of the last {WINDOW} questions had a video that failed.")
    eval_dataset: str | None = _setting(None, "A question file, answered every `eval_steps` or else every epoch.")
    resume_from_checkpoint: str | None = _setting(
        None, "A checkpoint, or with no value the output folder's newest whole one.", nargs="?", const="true"
    )
    lr_scheduler_type: str = _setting("cosine", "The learning rate's schedule.")
    dataloader_num_workers: int | None = _setting(None, "They decode videos ahead. The default is 4, or 0 on a CPU.")
    dataloader_multiprocessing_context: str | None = _setting(None, "How they start. The default is fork.")
    ddp_timeout: int = _setting(7200, "Seconds to wait for a rank, which may be decoding long videos or evaluating.")

    def _settle(self: Any) -> None:
        """Call before TRL's checks."""
        if self.tree_attention not in KERNELS:
            raise UserError(f"`tree_attention` is {self.tree_attention!r}; choose {', '.join(KERNELS)}.")
        refuse_changes(self, {"fsdp": "shard with DeepSpeed, as in accelerate_configs/zero3.yaml"})
        if self.use_cpu or not torch.accelerator.is_available():
            refuse_changes(self, {"tree_attention": "the other kernels train only on a GPU"})
            self.use_cpu = True  # or several processes would not join
            self.bf16 = bool(self.bf16)  # TRL's default is an error, or very slow, on a CPU
            self.dataloader_pin_memory = False
        if self.dataloader_num_workers is None:
            self.dataloader_num_workers = 0 if self.use_cpu else 4
        if self.dataloader_num_workers and self.dataloader_multiprocessing_context is None:
            self.dataloader_multiprocessing_context = "fork"  # Python's default would run the user's script again
        if self.eval_strategy == "no" and (self.eval_steps or self.eval_dataset):
            self.eval_strategy = "steps" if self.eval_steps else "epoch"
        self.remove_unused_columns = False


@dataclass
class ReflectSFTConfig(TreeSettings, SFTConfig):
    """A batch counts questions. The stages of each share one tree."""

    max_length: int | None = _setting(None, "The overview shrinks until a stage fits. The default is the context.")
    max_misfit_share: float = _setting(0.01, "How much of the authors' trace file may be left out for its shape.")

    def __post_init__(self) -> None:
        refuse_changes(
            self,
            {
                **dict.fromkeys(("packing", "padding_free"), "the tree pass already has no padding"),
                **dict.fromkeys(("assistant_only_loss", "completion_only_loss"), "the loss covers own replies only"),
                **dict.fromkeys(("chat_template_path", "eos_token"), "the backbone lays out the conversation"),
                "label_smoothing_factor": "the tree pass builds no logits",
            },
        )
        self._settle()
        self.dataset_kwargs = {"skip_prepare_dataset": True}
        super().__post_init__()


@dataclass
class SDGRPOConfig(TreeSettings, GRPOConfig):
    """A batch counts rollouts, as in TRL, and holds whole groups. The defaults are the paper's."""

    phase: str = _setting("full_chain", "warmup (the paper's Stage I) or full_chain (Stage II).")
    advantage_scope: str = _setting("stage", "stage (Eq. 6), or global to pool the rewards of all stages.")
    beta: float | None = _setting(None, "One KL weight for all stages. By default each has the protocol's own.")
    rollout_batch_size: int = _setting(16, "Micro-batches of one generation are sampled together, up to this many.")
    save_rollouts: bool = _setting(True, "Write every rollout to rollouts.jsonl in the output folder.")
    log_rollouts_steps: int = _setting(50, "How often W&B gets the charts by stage, and one group with its frames.")
    dataset_samples: list[int] | None = _setting(None, "How many questions to draw from each file. The default is all.")
    num_generations_eval: int | None = _setting(1, "Evaluation is greedy.")
    disable_dropout: bool = _setting(True, "With dropout, the trained model is not the one that sampled.")
    loss_type: str = _setting("grpo", "Eq. 4 averages over each sequence.")
    use_bias_correction_kl: bool = _setting(False, "Eq. 4 has the plain KL estimate.")

    def __post_init__(self) -> None:
        for name, allowed in (("phase", ("warmup", "full_chain")), ("advantage_scope", ("stage", "global"))):
            if getattr(self, name) not in allowed:
                raise UserError(f"`{name}` is {getattr(self, name)!r}; choose {' or '.join(allowed)}.")
        per_pass = "it would depend on how the tree is split"
        refuse_changes(
            self,
            {
                **dict.fromkeys(("loss_type", "top_entropy_quantile", "entropy_coef"), per_pass),
                "use_adaptive_entropy": per_pass,
                "max_completion_length": "set `max_turn_tokens` in the protocol",
                "max_tool_calling_iterations": "set each stage's `max_turns` in the protocol",
                "multi_objective_aggregation": "a stage's reward is the weighted sum of its parts",
                "mask_truncated_completions": "a turn that is cut off is trained on, with a tag reward of 0",
                "log_completions": "`save_rollouts` records every stage, and `report_to: wandb` shows it",
                "num_generations_eval": "evaluation is greedy",
                "ds3_gather_for_generation": "ranks take different numbers of turns, so each needs whole weights",
                **dict.fromkeys(
                    ("use_transformers_continuous_batching", "generation_kwargs", "repetition_penalty"),
                    "rollouts take only temperature, top_k, top_p and min_p",
                ),
            },
        )
        if self.num_generations > 0 and self.per_device_train_batch_size % self.num_generations:
            raise UserError(
                f"`per_device_train_batch_size` ({self.per_device_train_batch_size}) must be a multiple of "
                f"`num_generations` ({self.num_generations}), because a group stays on one rank."
            )
        if self.temperature <= 0:
            raise UserError("`temperature` must be above 0, or all rollouts of a group are the same.")
        if self.log_rollouts_steps < 1:
            raise UserError("`log_rollouts_steps` must be at least 1.")
        if self.use_vllm:
            self._check_vllm()
        self._settle()
        super().__post_init__()
        if self.scale_rewards not in ("group", "none"):
            raise UserError(f"`scale_rewards` is {self.scale_rewards!r}; choose group (Eq. 6) or none.")

    def _check_vllm(self) -> None:
        reasons = {
            "vllm_mode": "TRL's server takes no videos, so vLLM runs beside the trainer on each GPU",
            "vllm_tensor_parallel_size": "ranks take different numbers of turns, so each has its own engine",
            "vllm_structured_outputs_regex": "a constraint would change what is sampled",
        }
        if self.vllm_importance_sampling_correction:
            biased = "it would bias `vllm_importance_sampling_correction`; turn that off to use it"
            reasons |= dict.fromkeys(("top_k", "top_p", "min_p"), biased)
        refuse_changes(self, reasons)
