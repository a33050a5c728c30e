"""`train_sft.py` and `train_sdgrpo.py`: a YAML recipe and flags in, a checkpoint out."""

import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass, field, fields
from difflib import get_close_matches
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch
from transformers.utils import CONFIG_NAME
from trl import TrlParser

from reflect_r1.cli.running import reporting_mistakes
from reflect_r1.errors import UserError
from reflect_r1.files import refuse_overwrite
from reflect_r1.protocol.imports import import_named
from reflect_r1.protocol.loading import read_yaml
from reflect_r1.training.config import ReflectSFTConfig, SDGRPOConfig
from reflect_r1.training.rollout_log import ROLLOUTS_FILE
from reflect_r1.training.sdgrpo_trainer import SDGRPOTrainer
from reflect_r1.training.sft_trainer import ReflectSFTTrainer


@dataclass
class ScriptArguments:
    model_name_or_path: str = field(metadata={"help": "A checkpoint folder or Hub id."})
    dataset_name: str = field(metadata={"help": "A file of traces for SFT, or of questions for SD-GRPO."})
    overwrite_output_dir: bool = field(default=False, metadata={"help": "Replace an earlier run's results."})


@dataclass
class SDGRPOScriptArguments(ScriptArguments):
    reward_funcs: list[str] = field(default_factory=list, metadata={"help": "Import paths of more reward functions."})


def sft(argv: Sequence[str] | None = None) -> None:
    with reporting_mistakes():
        script, args = parse_recipe(ScriptArguments, ReflectSFTConfig, argv)
        _train(ReflectSFTTrainer, script, args)


def sdgrpo(argv: Sequence[str] | None = None) -> None:
    with reporting_mistakes():
        script, args = parse_recipe(SDGRPOScriptArguments, SDGRPOConfig, argv)
        _train(SDGRPOTrainer, script, args, reward_funcs=[import_named(path) for path in script.reward_funcs])


def parse_recipe(script_class: Any, config_class: Any, argv: Sequence[str] | None) -> tuple[Any, Any]:
    argv = list(sys.argv[1:] if argv is None else argv)
    known = [setting.name for settings in (script_class, config_class) for setting in fields(settings)]
    for flag, recipe in pairwise(argv):
        if flag == "--config" and (unknown := [str(key) for key in read_yaml(recipe) if key not in (*known, "env")]):
            hint = "".join(f" Did you mean `{name}`?" for name in get_close_matches(unknown[0], known, n=1))
            raise UserError(f"{recipe}: unknown setting `{unknown[0]}`.{hint}")
    try:
        return TrlParser((script_class, config_class)).parse_args_and_config(argv)
    except ValueError as error:  # the libraries' own checks of their settings
        raise UserError(str(error)) from error


def _train(trainer_class: Any, script: ScriptArguments, args: Any, **kwargs: Any) -> None:
    output_dir = Path(args.output_dir)
    resuming = args.resume_from_checkpoint is not None
    if not (script.overwrite_output_dir or resuming):
        for earlier in (output_dir / CONFIG_NAME, output_dir / ROLLOUTS_FILE, *output_dir.glob("checkpoint-*")):
            refuse_overwrite(earlier, "--overwrite_output_dir")
    trainer = trainer_class(script.model_name_or_path, args=args, train_dataset=script.dataset_name, **kwargs)
    if args.should_save and not resuming:
        (output_dir / ROLLOUTS_FILE).unlink(missing_ok=True)
    with redirect_stdout(sys.stderr):  # the trainer's logs are progress, not results
        trainer.train(resume_from_checkpoint=args.resume_from_checkpoint)
    trainer.save_model()
    trainer.save_state()
    if args.should_save:
        print(f"Saved the model and its protocol to {output_dir}")
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()
