"""Training settings: TRL's, and those that this method adds."""

from dataclasses import dataclass, field, fields
from typing import Any

import torch
from trl import GRPOConfig, SFTConfig

from reflect_r1.errors import UserError


def _setting(default: Any, help: str) -> Any:
    return field(default=default, metadata={"help": help})


@dataclass
class TreeSettings:
    """What both trainers add to TRL's settings."""

    protocol: str | None = _setting(None, "A protocol's name or file. The default is the checkpoint's own, or paper.")
    video_root: str | None = _setting(None, "Where relative video paths start. The default is the data file's folder.")
    freeze_vision_tower: bool = _setting(False, "Leave the vision tower as it is, and keep its features on disk.")
    max_tree_tokens: int = _setting(32_768, "A larger tree is split into several passes, with the same gradient.")
    lr_scheduler_type: str = _setting("cosine", "The learning rate's schedule.")

    def _adapt_to_cpu(self: Any) -> None:
        """TRL's default precision is an error, or very slow, on a machine with no accelerator."""
        if self.use_cpu or not torch.accelerator.is_available():
            self.bf16 = bool(self.bf16)
            self.dataloader_pin_memory = False

    def _refuse_changes(self, reasons: dict[str, str]) -> None:
        """A setting that would be silently ignored is an error."""
        for setting in fields(self):
            if setting.name in reasons and getattr(self, setting.name) != setting.default:
                raise UserError(f"`{setting.name}` cannot be changed: {reasons[setting.name]}.")


@dataclass
class ReflectSFTConfig(TreeSettings, SFTConfig):
    """A batch counts questions. The stages of each share one tree."""

    max_length: int | None = _setting(None, "Not used: traces are never cut.")

    def __post_init__(self) -> None:
        self._refuse_changes(
            {
                "max_length": "traces are never cut; lower the protocol's frame budgets or `max_tree_tokens`",
                **dict.fromkeys(("packing", "padding_free"), "the tree pass already has no padding"),
                **dict.fromkeys(("assistant_only_loss", "completion_only_loss"), "the loss covers own replies only"),
                **dict.fromkeys(("chat_template_path", "eos_token"), "the backbone lays out the conversation"),
                "label_smoothing_factor": "the tree pass builds no logits",
            }
        )
        self._adapt_to_cpu()
        self.remove_unused_columns = False
        self.dataset_kwargs = {"skip_prepare_dataset": True}
        super().__post_init__()


@dataclass
class SDGRPOConfig(TreeSettings, GRPOConfig):
    """A batch counts rollouts, as in TRL, and holds whole groups. The defaults are the paper's."""

    phase: str = _setting("full_chain", "warmup (the paper's Stage I) or full_chain (Stage II).")
    advantage_scope: str = _setting("stage", "stage (Eq. 6), or global to pool the rewards of all stages.")
    beta: float | None = _setting(None, "One KL weight for all stages. By default each has the protocol's own.")
    save_rollouts: bool = _setting(True, "Write every rollout to rollouts.jsonl in the output folder.")
    loss_type: str = _setting("grpo", "Eq. 4 averages over each sequence.")
    use_bias_correction_kl: bool = _setting(False, "Eq. 4 has the plain KL estimate.")

    def __post_init__(self) -> None:
        for name, allowed in (("phase", ("warmup", "full_chain")), ("advantage_scope", ("stage", "global"))):
            if getattr(self, name) not in allowed:
                raise UserError(f"`{name}` is {getattr(self, name)!r}; choose {' or '.join(allowed)}.")
        per_pass = "it would depend on how the tree is split"
        self._refuse_changes(
            {
                **dict.fromkeys(("loss_type", "top_entropy_quantile", "entropy_coef"), per_pass),
                "use_adaptive_entropy": per_pass,
                "max_completion_length": "set `max_turn_tokens` in the protocol",
                "max_tool_calling_iterations": "set each stage's `max_turns` in the protocol",
                "multi_objective_aggregation": "a stage's reward is the weighted sum of its parts",
                "mask_truncated_completions": "a turn that is cut off is trained on, with a tag reward of 0",
                "log_completions": "`save_rollouts` records every stage",
                "ds3_gather_for_generation": "ranks take different numbers of turns, so each needs whole weights",
                **dict.fromkeys(
                    ("use_vllm", "use_transformers_continuous_batching", "generation_kwargs", "repetition_penalty"),
                    "rollouts use our own engine, which takes temperature, top_k, top_p and min_p",
                ),
            }
        )
        if self.num_generations > 0 and self.per_device_train_batch_size % self.num_generations:
            raise UserError(
                f"`per_device_train_batch_size` ({self.per_device_train_batch_size}) must be a multiple of "
                f"`num_generations` ({self.num_generations}), because a group stays on one rank."
            )
        if self.temperature <= 0:
            raise UserError("`temperature` must be above 0, or all rollouts of a group are the same.")
        self._adapt_to_cpu()
        self.remove_unused_columns = False
        super().__post_init__()
        if self.scale_rewards not in ("group", "none"):
            raise UserError(f"`scale_rewards` is {self.scale_rewards!r}; choose group (Eq. 6) or none.")
