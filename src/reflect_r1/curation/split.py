"""Splitting questions such that no video is on two sides."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from random import Random

from reflect_r1.curation.overlap import refuse_spliced
from reflect_r1.errors import UserError
from reflect_r1.protocol.questions import Question
from reflect_r1.video.files import same_videos


def split_by_video(questions: Sequence[Question], shares: Mapping[str, float], seed: int) -> dict[str, list[Question]]:
    """`shares` of the questions for each part but `train`, which gets the rest. Each part has at least one video."""
    refuse_spliced(questions, "Split the clips")
    same = same_videos(question.video for question in questions)
    by_video: dict[str, list[Question]] = defaultdict(list)
    for question in questions:
        by_video[same[question.video]].append(question)
    if len(by_video) <= len(shares):
        raise UserError(f"{len(shares) + 1} parts need as many different videos, and there are {len(by_video)}.")
    # By name, so that the order of the rows and the place of the folder change nothing.
    videos = sorted(by_video, key=lambda video: Random(f"{seed}/{Path(video).name}").random())

    part_of: dict[str, str] = {}
    for later, (name, share) in zip(range(len(shares), 0, -1), shares.items(), strict=True):
        missing, taken = share * len(questions), 0
        while len(videos) > later and (not taken or missing >= len(by_video[videos[-1]]) / 2):
            part_of[video := videos.pop()] = name
            missing, taken = missing - len(by_video[video]), taken + 1
    return {
        name: [it for it in questions if part_of.get(same[it.video], "train") == name] for name in ("train", *shares)
    }
