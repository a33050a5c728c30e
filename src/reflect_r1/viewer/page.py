"""Rollouts as one HTML file, with filters. It needs no server, and may load nothing."""

import logging
from base64 import b64encode
from collections import deque
from collections.abc import Collection, Sequence
from hashlib import sha256
from pathlib import Path

from tqdm import tqdm

from reflect_r1.errors import UserError
from reflect_r1.files import write_whole
from reflect_r1.protocol.records import Rollout
from reflect_r1.viewer.pictures import Pictures
from reflect_r1.viewer.rendering import environment
from reflect_r1.viewer.rollouts import Rollouts, stream_rollouts
from reflect_r1.viewer.summary import Summary

logger = logging.getLogger(__name__)


def view_run(
    path: Path, output: Path, limit: int, steps: Collection[int] | None, frames: bool, video_root: str | None
) -> int:
    """Only the rollouts to be shown are held in memory. Returns how many those are."""
    summary, shown = Summary(), deque[Rollout](maxlen=limit)
    for rollout in stream_rollouts(path, video_root):
        summary.add(rollout)
        if steps is None or rollout.step in steps:
            shown.append(rollout)
    if not shown:
        raise UserError(f"{path}: has no rollouts{' of those steps' if summary.count else ''}.")
    write_page(output, list(shown), "/".join(path.absolute().parts[-2:]), summary, frames=frames)
    return len(shown)


def write_page(
    output: Path,
    rollouts: Sequence[Rollout],
    title: str,
    summary: Summary | None = None,
    training: Summary | None = None,
    table: Sequence[Sequence[str]] = (),
    frames: bool = True,
) -> None:
    """`summary` is of the whole run, if `rollouts` are a part. `training` has the curves, if another run made them."""
    summary, pictures = summary or Summary(rollouts), Pictures(rollouts if frames else ())
    if pictures.faults:
        first = next(iter(pictures.faults.values()))
        logger.warning("%d video(s) cannot be read, so the page lacks their frames. %s", len(pictures.faults), first)
    script = (Path(__file__).parent / "templates" / "page.js").read_text(encoding="utf-8")
    pieces = (
        environment()
        .get_template("page.html.jinja")
        .generate(
            title=title,
            groups=tqdm(Rollouts(rollouts).groups(), "Writing", unit="group", delay=3, leave=False),
            rollouts=rollouts,
            summary=summary,
            training=training or summary,
            table=table,
            pictures=pictures,
            inline=False,
            script=script,
            script_hash=b64encode(sha256(script.encode()).digest()).decode(),
        )
    )
    with write_whole(output) as file:
        file.writelines(pieces)
