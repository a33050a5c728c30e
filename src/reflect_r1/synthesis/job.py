"""Putting many questions to a model so that a kill costs only the batch in hand."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from pydantic import TypeAdapter
from xxhash import xxh3_128_hexdigest

from reflect_r1.errors import UserError
from reflect_r1.files import line_at, read_json, refuse_overwrite, write_json
from reflect_r1.protocol.questions import Question
from reflect_r1.protocol.records import Rollout
from reflect_r1.protocol.stages import Protocol
from reflect_r1.ranks import pool, rank
from reflect_r1.readers.questions import relative_path
from reflect_r1.resumable import Journal, changed_settings, locked
from reflect_r1.rollout.batches import roll_out_in_batches
from reflect_r1.rollout.reflector import Reflector
from reflect_r1.video.cache import ArrayCache
from reflect_r1.video.identity import is_stale

IfFinished = Literal["refuse", "resume", "overwrite"]
_MANIFEST = "manifest.json"
_PATIENCE = 32  # failures in a row


@dataclass
class _Entry:
    key: str
    rollout: Rollout


_ENTRY, _QUESTION = TypeAdapter(_Entry), TypeAdapter(Question)


@dataclass
class Job:
    """Every rollout is kept in `folder`, so that neither a rerun nor another filter asks the model again.

    Attributes:
        output: The file that the caller will write.
        settings: All that the model's replies depend on, the questions aside.
        load: Called only if there is something to ask.
        if_finished: What to do if `output` exists. A job that was cut short goes on by itself.
    """

    output: Path
    settings: dict[str, Any]
    load: Callable[[], Reflector]
    batch_size: int
    if_finished: IfFinished = "refuse"
    folder: Path = Path()

    def __post_init__(self) -> None:
        self.folder = self.folder if self.folder.name else self.output.with_name(f"{self.output.name}.work")
        self._journal = Journal(self.folder, "rollouts.rank{}.jsonl")
        self._home = os.path.abspath(self.output.parent)
        self._places: dict[str, tuple[Path, int]] = {}
        self._failed: set[str] = set()

    def run(self, *tasks: tuple[Sequence[Question], Protocol]) -> None:
        """Ask what has not been asked, or failed, under each protocol. Then `rollout` gives the results."""
        protocols = {str(place): protocol.model_dump(mode="json") for place, (_, protocol) in enumerate(tasks)}
        manifest = {"format_version": 1, **self.settings, "protocols": protocols}
        asked = [question for questions, _ in tasks for question in questions]
        with self._claimed():
            restarts = self._restarts(manifest)
            if not restarts:
                self._index(asked)
            if any(pool([bool(self._unfinished(questions)) for questions, _ in tasks])):
                _ = self._reflector  # a model that does not load must cost no earlier result
            if rank() == 0:
                for path in [*self._journal.files, self.output] if restarts else ():
                    path.unlink(missing_ok=True)
                write_json(manifest, self.folder / _MANIFEST)
            pool([])  # no rank may write before the first has cleared the folder
            self._journal.drop_cut_off_batch()
            for questions, protocol in tasks:
                self._ask(questions, protocol)
            pool([])
            self._index(asked)

    def rollout(self, question: Question) -> Rollout:
        if (place := self._places.get(self._key(question))) is None:
            raise UserError(f"{question.video} changed during the job. Run this again, to ask about it anew.")
        rollout = _ENTRY.validate_json(line_at(*place)).rollout
        rollout.move_video(question.video)
        return replace(rollout, question=question)

    @cached_property
    def _reflector(self) -> Reflector:
        return self.load()

    @contextmanager
    def _claimed(self) -> Iterator[None]:
        if self.if_finished == "refuse":
            refuse_overwrite(self.output, "--overwrite", "--resume")
        try:
            with locked(self.folder, "job"):
                yield
        finally:
            with suppress(OSError):
                self.folder.rmdir()  # if nothing came of it

    def _restarts(self, manifest: dict[str, Any]) -> bool:
        started = bool(self._journal.files)
        changes = changed_settings(read_json(self.folder / _MANIFEST), manifest) if started else ""
        if self.if_finished == "overwrite":
            return bool(changes) or self.output.exists()
        if changes:
            raise UserError(
                f"{self.folder} holds a job with other settings: {changes}. Restore them to go on with it, choose "
                "another --output, or pass --overwrite to start again."
            )
        if self.output.exists() and not (self.folder / _MANIFEST).exists():
            raise UserError(f"{self.output} exists, but {self.folder} has no job to resume. Pass --overwrite.")
        return False

    def _key(self, question: Question) -> str:
        """The same if the output and the videos move together, and another if the question changes."""
        files = {name: path for name in ("video", "subtitles") if (path := getattr(question, name))}
        named: dict[str, Any] = {name: relative_path(os.path.abspath(it), self._home) for name, it in files.items()}
        return xxh3_128_hexdigest(_QUESTION.dump_json(replace(question, **named)))

    def _index(self, asked: Iterable[Question]) -> None:
        """Find each question's rollout. One made before its files changed does not count."""
        self._places, self._failed = {}, set()
        questions, cache = {self._key(question): question for question in asked}, ArrayCache()
        for path, lines in self._journal.batches():
            for offset, line in lines.items():
                try:
                    entry = _ENTRY.validate_json(line)
                except ValueError:  # damaged, as by a power cut, so it is asked again
                    continue
                if entry.key in questions and is_stale(entry.rollout, questions[entry.key], cache):
                    continue
                if entry.key not in self._places or entry.key in self._failed:
                    self._places[entry.key] = path, offset
                    (self._failed.add if entry.rollout.error else self._failed.discard)(entry.key)

    def _unfinished(self, questions: Sequence[Question]) -> Sequence[Question]:
        return [it for it in questions if (key := self._key(it)) not in self._places or key in self._failed]

    def _ask(self, questions: Sequence[Question], protocol: Protocol) -> None:
        if not self._unfinished(questions):
            return
        engine, library, failures = self._reflector.engine, self._reflector.library, 0
        for batch in roll_out_in_batches(questions, protocol, engine, library, self.batch_size, self._unfinished):
            entries = [_Entry(self._key(rollout.question), _settled(rollout)) for rollout in batch]
            self._journal.add(_ENTRY.dump_json(entry).decode() for entry in entries)
            # Neither a missing video nor a question that failed before says that the server is down.
            for entry in entries:
                if entry.key not in self._failed and (entry.rollout.overview or not protocol.uses_video):
                    failures = failures + 1 if entry.rollout.error else 0
            if failures >= _PATIENCE:
                cause = next(it.error for it in reversed(batch) if it.error)
                raise UserError(f"{failures} questions in a row failed. Run this again to go on. The cause: {cause}")


def _settled(rollout: Rollout) -> Rollout:
    """Without its time, so that a rerun writes the same file. An empty reply is a failure, and is asked again."""
    empty = any(not turn.text for record in rollout.stages.values() for turn in record.turns)
    return replace(rollout, seconds=None, error=rollout.error or ("The reply was empty." if empty else None))
