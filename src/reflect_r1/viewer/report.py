"""One HTML page with a table of results and a sample of rollouts. It needs no server and no network."""

from collections.abc import Sequence
from pathlib import Path

from jinja2 import Environment, PackageLoader

from reflect_r1.files import write_whole
from reflect_r1.protocol.frames import time_label
from reflect_r1.protocol.records import Rollout
from reflect_r1.video.store import FrameStore


def write_report(path: Path, table: Sequence[Sequence[str]], rollouts: Sequence[Rollout], store: FrameStore) -> None:
    template = Environment(loader=PackageLoader(__package__, "."), autoescape=True).get_template("report.html.jinja")
    with write_whole(path) as file:
        file.write(template.render(table=table, rollouts=rollouts, data_url=store.data_url, time_label=time_label))
