"""Where the seconds of a step go."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from time import perf_counter
from typing import Any

import torch
from transformers import TrainerCallback

from reflect_r1.rollout.engine import Engine, Reply, TurnRequest


class StepTimer(TrainerCallback):
    """Each moment of a step counts towards the innermost open `part`, or else towards the update."""

    def __init__(self, record: Callable[[str, float], None], device: torch.device) -> None:
        self._record, self._device = record, device
        self._seconds: dict[str, float] = {}
        self._part, self._since = "update", perf_counter()

    @contextmanager
    def part(self, name: str) -> Iterator[None]:
        outer = self._part
        self._switch(name)
        try:
            yield
        finally:
            self._switch(outer)

    def on_step_end(self, *args: Any, **kwargs: Any) -> None:
        self._switch(self._part)
        for name, seconds in {**self._seconds, "step": sum(self._seconds.values())}.items():
            self._record(f"seconds/{name}", seconds)
        self._restart()

    def _restart(self, *args: Any, **kwargs: Any) -> None:
        self._seconds, self._since = dict.fromkeys(self._seconds, 0.0), perf_counter()

    # These come between steps.
    on_epoch_begin = on_log = on_evaluate = on_save = _restart

    def _switch(self, name: str) -> None:
        if self._device.type != "cpu":
            torch.accelerator.synchronize(self._device)  # or queued kernels would count towards the next part
        now = perf_counter()
        self._seconds[self._part] = self._seconds.get(self._part, 0.0) + now - self._since
        self._part, self._since = name, now


class TimedEngine(Engine):
    def __init__(self, engine: Engine, timer: StepTimer) -> None:
        self._engine, self._timer, self.tiling = engine, timer, engine.tiling

    def generate(self, requests: Sequence[TurnRequest]) -> list[Reply]:
        with self._timer.part("generation"):
            return self._engine.generate(requests)

    def forget(self, keep_overview: bool = False) -> None:
        self._engine.forget(keep_overview)
