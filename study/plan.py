"""What the study runs, as `configs/study/study.yaml` gives it."""

from pathlib import Path
from typing import Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, ValidationError, model_validator

from reflect_r1.errors import UserError, describe
from reflect_r1.protocol.loading import load_protocol
from reflect_r1.protocol.stages import Settings
from reflect_r1.yaml_files import read_yaml

PROTOCOL = "configs/demo/protocol.yaml"
Flags = tuple[str | int | float, ...]


class Variant(Settings):
    """Without `warmup`, the full chain takes the steps of both phases."""

    layers: tuple[str, ...] = ()
    flags: Flags = ()
    warmup: bool = True


class Control(Settings):
    model: str
    layers: tuple[str, ...]


class Plan(Settings):
    seeds: list[NonNegativeInt] = Field(min_length=1)
    videos: dict[Literal["sft", "rl", "test"], PositiveInt] = Field(min_length=3)
    steps: dict[Literal["sft", "warmup", "full_chain"], PositiveInt] = Field(min_length=3)
    rl_flags: Flags
    variants: dict[str, Variant]
    controls: dict[str, Control]

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        """Now, and not when a seed has trained for half an hour."""
        names = ["sft", *self.variants, *self.controls]
        if repeated := next((it for it in names if names.count(it) > 1), None):
            raise ValueError(f"two runs are called {repeated!r}")
        for name, control in self.controls.items():
            if control.model not in ("sft", *self.variants):
                raise ValueError(f"controls.{name} runs {control.model!r}, which is no variant")
        return self


def read_plan(path: Path) -> Plan:
    try:
        plan = Plan.model_validate(read_yaml(path))
    except ValidationError as error:
        raise UserError(f"{path}: {describe(error)}") from error
    for name, run in (plan.variants | plan.controls).items():
        try:
            load_protocol([PROTOCOL, *run.layers])
        except UserError as error:
            raise UserError(f"{path}: {name}: {error}") from error
    return plan
