"""Timing two sides in turns, and checking that they agree."""

import ctypes
import gc
import re
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

import plain_recipe
import psutil
import torch
from torch import Tensor


@dataclass(frozen=True)
class Settings:
    folder: Path
    repeats: int = 3
    checkpointing: bool = True
    shape: str = "eighth"
    video: Path | None = None


@dataclass
class Round:
    """Each side returns its results by name. `check` gets both, exits if they differ, and returns figures to report.

    A side with a start-up that a real run pays only once also returns when it `started`.
    """

    plain: Callable[[], Any] | None  # None takes the last round's
    ours: Callable[[], Any]
    check: Callable[[Any, Any], dict[str, float]]


@dataclass
class Measured:
    result: Any
    seconds: float
    peak_mib: float


def compare(rounds: Iterable[Round]) -> dict[str, Any]:
    """Whatever happens between rounds is off the clock. Each has new videos, so that no cache helps the next."""
    pairs, figures = [], {}
    for it in rounds:
        plain = measure(it.plain) if it.plain else pairs[-1][0]
        ours = measure(it.ours)
        figures |= {name: max(x, figures.get(name, x)) for name, x in it.check(plain.result, ours.result).items()}
        pairs.append((plain, ours))
    ratios = [plain.seconds / ours.seconds for plain, ours in pairs]
    report = {"ratio": median(ratios), "ratio_min": min(ratios), "ratio_max": max(ratios), "rounds": len(pairs)}
    for name, side in zip(("plain", "our"), zip(*pairs, strict=True), strict=True):
        report[f"{name}_seconds"] = median(it.seconds for it in side)
        report[f"{name}_peak_mib"] = max(it.peak_mib for it in side)
    return report | figures | {"threads": torch.get_num_threads()}


def measure(work: Callable[[], Any]) -> Measured:
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)  # or what the other side has freed would count towards this peak
    for process in _processes():
        (process / "clear_refs").write_text("5")  # resets the peak of resident memory
    started = time.perf_counter()
    result = work()
    seconds = time.perf_counter() - result.pop("started", started)
    peaks = [kib for it in _processes() for kib in re.findall(r"VmHWM:\s*(\d+)", (it / "status").read_text())]
    return Measured(result, seconds, sum(map(int, peaks)) / 1024)


def _processes() -> list[Path]:
    """This one, and its decoders."""
    return [Path(f"/proc/{it.pid}") for it in (psutil.Process(), *psutil.Process().children())]


def agreement(plain: dict[str, Tensor], ours: dict[str, Tensor]) -> dict[str, float]:
    """The relative error of each result. Rounding in float32 gives about 1e-6."""
    errors = {f"{name}_error": plain_recipe.relative_error(ours[name], expected) for name, expected in plain.items()}
    if not all(error < 1e-4 for error in errors.values()):
        raise SystemExit(f"The sides disagree, so their times cannot be compared: {errors}")
    return errors
