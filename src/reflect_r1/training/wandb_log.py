"""What Weights & Biases gets besides the scalars: Figure 5's charts, and rollouts with their frames."""

from collections.abc import Sequence
from typing import Any

import wandb
from transformers import TrainerCallback

from reflect_r1.errors import VideoError
from reflect_r1.protocol.frames import time_label
from reflect_r1.protocol.records import Rollout, StageRecord
from reflect_r1.video.store import FrameStore

_CHARTS = {"accuracy": "Accuracy", "reward": "Reward", "rewards/accuracy": "Accuracy reward"}
_COLUMNS = ["step", "id", "question", "truth", "rollout", "stage", "turns", "frames", "answer", "reward", "advantage"]


class WandbRollouts(TrainerCallback):
    """Logs `group` after the first step, every `log_rollouts_steps` steps, and after the last."""

    def __init__(self, stages: Sequence[str], store: FrameStore) -> None:
        self.stages, self.store = stages, store
        self.group: Sequence[Rollout] = ()

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if state.global_step == 1 or state.global_step % args.log_rollouts_steps == 0:
            self._log(state)

    def on_train_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._log(state)

    def _log(self, state: Any) -> None:
        if not (state.is_world_process_zero and wandb.run):
            return
        entry = {"train/global_step": state.global_step, **self._charts(state.log_history)}
        if rows := [self._row(rollout, name) for rollout in self.group for name in self.stages]:
            entry["rollouts"] = wandb.Table(columns=list(_COLUMNS), data=rows)
        self.group = ()
        wandb.log(entry)

    def _charts(self, history: list[dict[str, Any]]) -> dict[str, Any]:
        charts = {}
        for key, title in _CHARTS.items():
            if logs := [log for log in history if f"{self.stages[0]}/{key}" in log]:
                charts[f"stages/{title.lower().replace(' ', '_')}"] = wandb.plot.line_series(
                    xs=[log["step"] for log in logs],
                    ys=[[log[f"{stage}/{key}"] for log in logs] for stage in self.stages],
                    keys=list(self.stages),
                    title=f"{title} by stage",
                    xname="step",
                )
        return charts

    def _row(self, rollout: Rollout, name: str) -> list[Any]:
        question, record = rollout.question, rollout.stages[name]
        asked = "\n".join([question.question, *question.option_lines])
        turns = rollout.error or "\n\n".join(turn.text for turn in record.turns)
        return [
            *(rollout.step, question.id, asked, question.answer, rollout.index, name, turns),
            *(self._frames(record, question.start), record.answer, record.reward, record.advantage),
        ]

    def _frames(self, record: StageRecord, start: float) -> list[Any]:
        try:
            return [
                wandb.Image(self.store.picture(frame), caption=time_label(frame.time - start), file_type="jpg")
                for search in record.searches
                for frame in search.frames
            ]
        except VideoError:  # gone since the rollout, which is no reason to stop training
            return []
