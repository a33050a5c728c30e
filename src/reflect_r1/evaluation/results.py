"""Finding finished evaluations and training logs in folders."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from reflect_r1.errors import UserError
from reflect_r1.evaluation.scoring import METRICS_FILE
from reflect_r1.evaluation.summary import summary_tables
from reflect_r1.evaluation.tables import markdown
from reflect_r1.files import read_json
from reflect_r1.protocol.loading import CHECKPOINT_FILE, load_protocol

_STATE_FILE = "trainer_state.json"


@dataclass(frozen=True)
class Result:
    """Results with one `name` share a row of a table."""

    folder: Path
    name: str
    metrics: dict[str, Any]

    @property
    def run(self) -> dict[str, Any]:
        return self.metrics["run"]

    @property
    def benchmark(self) -> str:
        return self.run["benchmark"]

    @property
    def data_name(self) -> str:
        return Path(self.run["data"]).name if self.benchmark == "questions" else self.benchmark

    @property
    def variant(self) -> str | None:
        return self.run.get("protocol", {}).get("variant")


@dataclass(frozen=True)
class TrainingLog:
    stages: list[str]
    steps: list[dict[str, Any]]


def find_results(folders: Sequence[Path]) -> list[Result]:
    results = list(map(read_result, _folders_with(METRICS_FILE, folders)))
    uses = Counter((it.name, it.data_name) for it in results)
    return [it if uses[it.name, it.data_name] == 1 else replace(it, name=f"{it.name} in {it.folder}") for it in results]


def read_result(folder: Path) -> Result:
    metrics = read_json(folder / METRICS_FILE)
    match metrics:
        case {"format_version": 1, "accuracy": _, "questions": int(), "run": {"label": str(label), "benchmark": str()}}:
            with suppress(LookupError, TypeError, ValueError, AttributeError):
                markdown(summary_tables({label: metrics}))  # these read every figure
                return Result(folder, label, metrics)
    raise UserError(f"{folder / METRICS_FILE}: damaged, or not a result of this version of evaluate.py.")


def find_training_logs(folders: Sequence[Path]) -> dict[str, TrainingLog]:
    """SD-GRPO's logged steps, by run. A run that has not finished is read from its newest checkpoint."""
    logs: dict[str, TrainingLog] = {}
    for folder in _folders_with(_STATE_FILE, folders):
        state = read_json(folder / _STATE_FILE)
        if not isinstance(state, dict) or "log_history" not in state:
            raise UserError(f"{folder / _STATE_FILE}: has no `log_history`.")
        steps = [entry for entry in state["log_history"] if "fixed" in entry]
        name = str(folder.parent if folder.name.startswith("checkpoint-") else folder)
        if len(steps) > (len(logs[name].steps) if name in logs else 0):
            # The log's own keys are sorted by name, which is not the order of the stages.
            logs[name] = TrainingLog(list(load_protocol(folder / CHECKPOINT_FILE).stages), steps)
    return logs


def _folders_with(file: str, folders: Sequence[Path]) -> list[Path]:
    if missing := [folder for folder in folders if not folder.is_dir()]:
        raise UserError(f"{missing[0]}: no such folder.")
    found = [path.parent for folder in folders for path in sorted(folder.rglob(file))]
    return list({folder.resolve(): folder for folder in found}.values())
