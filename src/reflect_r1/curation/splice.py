"""Long videos from labelled clips: the seconds that answer a question, hidden among pieces of other clips."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from random import Random
from string import ascii_uppercase

from PIL import Image, ImageOps
from tqdm import tqdm

from reflect_r1.errors import UserError
from reflect_r1.protocol.frames import Frame
from reflect_r1.protocol.questions import SPLICED_FROM, SPLICED_QUESTION, Question
from reflect_r1.protocol.stages import SearchSettings
from reflect_r1.video.files import same_videos
from reflect_r1.video.library import VideoLibrary
from reflect_r1.video.writing import write_video

_ALL_FRAMES = 10**6
_SIZE = (640, 360)  # about the most that a search shows by default


@dataclass(frozen=True)
class Splicing:
    """`shown_seconds` cuts longer evidence short. `copies` is the number of videos for each question."""

    seconds: int = 60
    shown_seconds: int | None = None
    copies: int = 1
    fps: int = 2
    shuffle_options: bool = False
    seed: int = 0


class Splicer:
    """Filler comes from `filler`, or else from the questions' own clips. Any fault is raised before a file is made."""

    def __init__(self, questions: Sequence[Question], settings: Splicing, filler: Sequence[str] = ()) -> None:
        self.questions, self.settings = questions, settings
        self.library = VideoLibrary(SearchSettings(fps=settings.fps, max_candidates=_ALL_FRAMES))
        self.same = same_videos([*(it.video for it in questions), *filler])
        self.filler = sorted({self.same[video] for video in filler or (it.video for it in questions)})
        self.asked_of = defaultdict[str, set[str]](set)
        for question in questions:
            self.asked_of[question.question.casefold()].add(self.same[question.video])
        for question in tqdm(questions, "Reading clips", delay=2):
            _ = question.evidence_spans  # its error already names the question
            try:
                self._check(question)
            except UserError as error:
                raise UserError(f"Question {question.id}: {error}") from error
        for video in filler:
            self.library.open(video)

    def write(self, folder: Path) -> Iterator[Question]:
        """Write each video, and give the question about it."""
        root = os.path.commonpath([Path(it.video).absolute().parent for it in self.questions])
        wanted = [(question, copy) for copy in range(self.settings.copies) for question in self.questions]
        for number, (question, copy) in enumerate(tqdm(wanted, "Splicing", delay=2)):
            rng, path = Random(f"{self.settings.seed}/{question.id}/{copy}"), folder / f"spliced-{number:05d}.mp4"
            frames, shown = self._cut(question, rng)
            write_video(path, map(self._picture, frames), self.settings.fps, lossless=False)
            source = os.path.relpath(self.same[question.video], root)
            tags = {"evidence": [shown], SPLICED_FROM: source, SPLICED_QUESTION: question.id}
            asked = replace(question, id=f"{question.id}/{copy}", video=str(path.absolute()), start=0.0, end=None)
            asked = replace(asked, tags=question.tags | tags)
            yield _shuffled(asked, rng) if self.settings.shuffle_options and asked.answer in asked.choices else asked

    def _check(self, question: Question) -> None:
        if any(end < start for start, end in question.evidence_spans):
            raise UserError("its evidence ends before it starts.")
        if question.subtitles:
            raise UserError("has subtitles, which would not fit the new video.")
        if not self._filler_for(question):
            raise UserError("every clip is asked this, so none can surround its answer. Name others with --filler.")
        longest = max(map(len, self._evidence(question))) / self.settings.fps
        if min(longest, self.settings.shown_seconds or longest) >= self.settings.seconds:
            raise UserError(f"its evidence lasts {longest:g} s. Raise --seconds, or cut it with --shown_seconds.")

    def _filler_for(self, question: Question) -> list[str]:
        """Its own clip could give the answer away, and one that is asked the same could give another answer."""
        taken = self.asked_of[question.question.casefold()]
        return [video for video in self.filler if video not in taken]

    def _evidence(self, question: Question) -> list[list[Frame]]:
        labelled = [self._frames(question.video, *span) for span in question.evidence_spans]
        return labelled or [self._frames(question.video, question.start, question.end)]

    def _frames(self, video: str, start: float = 0.0, end: float | None = None) -> list[Frame]:
        if start == end:  # a moment
            return [self.library.open(video).frame_near(start)]
        clip = self.library.open(video, start, end)
        return list(map(clip.frame, range(len(clip.times))))

    def _cut(self, question: Question, rng: Random) -> tuple[list[Frame], list[float]]:
        """The frames of a new video, and the seconds in which it shows the answer."""
        fps, others = self.settings.fps, self._filler_for(question)
        needle = rng.choice(self._evidence(question))
        if self.settings.shown_seconds:
            needle = _piece(needle, self.settings.shown_seconds * fps, rng)
        room, filler = self.settings.seconds * fps - len(needle), list[Frame]()
        while len(filler) < room:
            # Pieces as long as the needle, or its length would give it away.
            filler += _piece(self._frames(rng.choice(others)), len(needle), rng)
        first = rng.randint(0, room)
        return [*filler[:first], *needle, *filler[first:room]], [first / fps, (first + len(needle) - 0.5) / fps]

    def _picture(self, frame: Frame) -> Image.Image:
        return ImageOps.pad(self.library.store.picture(frame), _SIZE)


def _piece(frames: list[Frame], length: int, rng: Random) -> list[Frame]:
    first = rng.randint(0, max(0, len(frames) - length))
    return frames[first : first + length]


def _shuffled(question: Question, rng: Random) -> Question:
    letters = rng.sample(list(question.choices), len(question.options))
    answer = ascii_uppercase[letters.index(str(question.answer))]
    return replace(question, options=tuple(question.choices[it] for it in letters), answer=answer)
