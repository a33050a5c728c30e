"""A YAML recipe and flags, read into settings."""

import sys
from argparse import Action, ArgumentTypeError
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields
from itertools import pairwise
from pathlib import Path
from typing import Any

from trl import ModelConfig, TrlParser, get_peft_config, get_quantization_config

from reflect_r1.errors import UserError, suggestion
from reflect_r1.training.config import refuse_changes
from reflect_r1.yaml_files import extended, read_yaml

_KINDS = {"int": "a whole number", "float": "a number", "string_to_bool": "true or false"}


@dataclass
class ScriptArguments(ModelConfig):
    """TRL's model, LoRA and quantisation settings, and what the scripts add."""

    dataset_name: list[str] = field(
        default_factory=list, metadata={"help": "Files of traces for SFT, or of questions for SD-GRPO."}
    )
    overwrite_output_dir: bool = field(default=False, metadata={"help": "Replace an earlier run's results."})
    dry_run: bool = field(default=False, metadata={"help": "Check the settings and data, and say what a run needs."})

    def __post_init__(self) -> None:
        for name in ("model_name_or_path", "dataset_name"):
            if not getattr(self, name):
                raise UserError(f"`{name}` is missing. Put it in the recipe, or pass --{name}.")
        reasons = {"model_revision": "download that revision with `hf download`, and name the folder"}
        if not self.use_peft:
            lora = [it.name for it in fields(self) if it.name.startswith("lora_") or it.name.endswith("ora")]
            reasons |= dict.fromkeys(lora, "it applies only to a new adapter, with `use_peft: true`")
        refuse_changes(self, reasons)
        super().__post_init__()

    def configure(self, args: Any) -> dict[str, Any]:
        """Put the loading options in `args`, and return the trainer's arguments for LoRA."""
        options = {"dtype": self.dtype, "attn_implementation": self.attn_implementation}
        args.model_init_kwargs = {name: it for name, it in options.items() if it} | (args.model_init_kwargs or {})
        return {"peft_config": get_peft_config(self), "quantization_config": get_quantization_config(self)}


@dataclass
class SDGRPOScriptArguments(ScriptArguments):
    reward_funcs: list[str] = field(default_factory=list, metadata={"help": "Import paths of more reward functions."})


class _RecipeParser(TrlParser):
    """TRL makes a recipe's values the defaults of the flags, and argparse checks no default."""

    recipe = ""

    def set_defaults_with_config(self, **by_older_rules: Any) -> list[str]:
        own = {name: value for name, value in read_yaml(self.recipe).items() if name != "env"}  # TRL has set those
        values = extended(Path(self.recipe), own)
        flags = {action.dest: action for action in self._actions}
        for name, value in values.items():
            if name not in flags:
                raise UserError(f"{self.recipe}: unknown setting `{name}`.{suggestion(name, flags)}")
            flag = flags[name]
            if value is None and flag.choices and flag.default is not None:
                raise UserError(f"{self.recipe}: `{name}` has no value.")
            if value is False and "no" in (flag.choices or ()):
                value = values[name] = "no"  # YAML reads a bare no as false
            if flag.choices and value is not None and value not in flag.choices:
                choices = ", ".join(f'"{it}"' for it in flag.choices if isinstance(it, str))
                raise UserError(f"{self.recipe}: `{name}` is {value!r}; choose from {choices}.")
            if flag.nargs == "+" and value is not None:
                values[name] = [self._typed(flag, it) for it in (value if isinstance(value, list) else [value])]
            elif value is not None:
                values[name] = self._typed(flag, value)
        return super().set_defaults_with_config(**values)

    def _typed(self, flag: Action, value: Any) -> Any:
        kind = _KINDS.get(getattr(flag.type, "__name__", ""))
        if kind is None:
            return str(value) if flag.type is str and type(value) in (int, float) else value
        with suppress(ValueError, ArgumentTypeError):
            return flag.type(str(value).removesuffix(".0"))  # type: ignore[misc, operator]
        raise UserError(f"{self.recipe}: `{flag.dest}` is {value!r}, and must be {kind}.")


def parse_recipe(script_class: Any, config_class: Any, argv: Sequence[str] | None) -> tuple[Any, Any]:
    argv = list(sys.argv[1:] if argv is None else argv)
    parser = _RecipeParser((script_class, config_class))
    for flag, recipe in pairwise(argv):
        if flag == "--config":
            parser.recipe = recipe
            if not all(isinstance(key, str) for key in read_yaml(recipe)):  # it also names a file that is not YAML
                raise UserError(f"{recipe}: expected `name: value` lines.")
    try:
        return parser.parse_args_and_config(argv)
    except UserError:
        raise
    except (ValueError, TypeError) as error:  # the libraries' own checks of their settings
        raise UserError(f"{parser.recipe or 'The flags'}: {error}") from error
