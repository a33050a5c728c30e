"""A result's folder: what may be written there, and keeping a run's work so that it can go on after a kill."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from reflect_r1.errors import UserError
from reflect_r1.evaluation.scoring import SCORE_FILES
from reflect_r1.files import read_json, refuse_overwrite, write_json, write_whole
from reflect_r1.protocol.questions import Question
from reflect_r1.protocol.records import Rollout, numbered_rollouts, write_rollouts
from reflect_r1.ranks import rank
from reflect_r1.resumable import Journal, changed_settings, locked
from reflect_r1.video.cache import ArrayCache
from reflect_r1.video.identity import is_stale

MANIFEST_FILE, ROLLOUTS_FILE, PREDICTIONS_FILE = "manifest.json", "rollouts.jsonl", "predictions.jsonl"
# What the manifest records, but a resumed run may change, because no answer depends on it.
_FREE = ("label", "data", "model_name_or_path", "processes", "base_url")


def claimed(folder: Path) -> AbstractContextManager[None]:
    if (folder / "trainer_state.json").exists():
        raise UserError(f"{folder} holds a training run, whose files this would replace. Choose another --output_dir.")
    return locked(folder, "evaluation")


class RunFolder:
    """Each rank appends its batches to a file of its own. They become `rollouts.jsonl` when all are done."""

    def __init__(self, folder: Path, manifest: dict[str, Any], questions: Sequence[Question], overwrite: bool) -> None:
        """Changes nothing yet, so that a model that does not load costs no earlier result."""
        self.folder, self.manifest = folder, manifest
        self._journal = Journal(folder, "rollouts.rank{}.partial")
        self.earlier: dict[str, list[Rollout]] = {}
        manifest_file, *results = self._files()
        before = read_json(manifest_file) if manifest_file.exists() and not overwrite else None
        self.resumes = isinstance(before, dict) and "data_sha256" in before
        if not (self.resumes or overwrite):
            for path in self._files():
                refuse_overwrite(path, "--overwrite")
        # A run that stopped before its first batch, as on a mistyped name, binds no later one.
        if self.resumes and any(path.exists() for path in results):
            self._check_settings(before)
            self._read_earlier({question.id: question for question in questions})

    def unfinished(self, batch: Sequence[Question]) -> Sequence[Question]:
        """A batch that was cut off is run whole, as it would have been. Questions that failed are tried again."""
        if any(question.id not in self.earlier for question in batch):
            return batch
        return [question for question in batch if _failed(self.earlier[question.id])]

    def begin(self) -> None:
        if rank() == 0:
            for path in () if self.resumes else self._files():
                path.unlink(missing_ok=True)
            write_json(self.manifest, self.folder / MANIFEST_FILE)
        if self.resumes:
            self._journal.drop_cut_off_batch()

    def add(self, rollouts: Sequence[Rollout]) -> None:
        self._journal.add(rollout.to_json() for rollout in rollouts)

    def finish(self, rollouts: Sequence[Rollout]) -> None:
        with write_whole(self.folder / ROLLOUTS_FILE) as file:
            write_rollouts(rollouts, file)
        for path in self._journal.files:
            path.unlink()

    def _files(self) -> list[Path]:
        """The manifest is first: once it is gone, nothing that is left can be resumed."""
        names = (MANIFEST_FILE, *SCORE_FILES, ROLLOUTS_FILE, PREDICTIONS_FILE)
        return [*(self.folder / name for name in names), *self._journal.files]

    def _check_settings(self, earlier: Any) -> None:
        sampled = self.manifest["temperature"] or self.manifest["protocol"]["vote_temperature"]
        free = (*_FREE, *(() if sampled else ("batch_size",)))
        if changes := changed_settings(earlier, self.manifest, free):
            raise UserError(
                f"{self.folder} holds a run with other settings: {changes}. Restore them to go on with it, "
                "choose another --output_dir, or pass --overwrite to start again."
            )

    def _read_earlier(self, questions: Mapping[str, Question]) -> None:
        whole, cache = self.folder / ROLLOUTS_FILE, ArrayCache()
        for batch in [[it for _, it in numbered_rollouts(whole)] if whole.exists() else [], *self._batches()]:
            for id, attempt in by_question(batch).items():
                if _failed(attempt):
                    self.earlier.setdefault(id, attempt)
                    continue
                was = _files_of(attempt[0].question)
                if id not in questions or was != _files_of(questions[id]):
                    raise UserError(
                        f"{self.folder} holds a run on other files: question {id} was about {was}. Restore --data and "
                        "--video_root to go on with it, or pass --overwrite to start again."
                    )
                if not is_stale(attempt[0], questions[id], cache):
                    self.earlier[id] = attempt

    def _batches(self) -> Iterator[list[Rollout]]:
        for _, lines in self._journal.batches():
            try:
                yield list(map(Rollout.from_json, lines.values()))
            except ValueError:  # damaged, as by a power cut, so it is run again
                continue


def by_question(rollouts: Sequence[Rollout]) -> dict[str, list[Rollout]]:
    grouped: dict[str, list[Rollout]] = {}
    for rollout in rollouts:
        grouped.setdefault(rollout.question.id, []).append(rollout)
    return grouped


def _files_of(question: Question) -> str:
    return " and ".join(filter(None, (question.video, question.subtitles)))


def _failed(attempt: Sequence[Rollout]) -> bool:
    return any(rollout.error for rollout in attempt)
