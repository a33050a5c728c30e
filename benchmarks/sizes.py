"""How time and memory grow with the job, through the commands and through Python. Models are tiny, so ours shows."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import ingest
import psutil
import shape
import step
from rounds import Settings, measure

from reflect_r1 import Reflector, load_protocol
from reflect_r1.cli.running import progress_to_stderr
from reflect_r1.protocol.loading import save_protocol
from reflect_r1.readers.questions import write_questions
from reflect_r1.video.library import VideoLibrary

Rows = Iterator[dict[str, Any]]


def command(*arguments: object) -> dict[str, float]:
    """Start-up is included, and so is the memory of the decoders."""
    started, peak = time.perf_counter(), 0
    with psutil.Popen([sys.executable, "-m", "reflect_r1", *map(str, arguments)], stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, sum(it.memory_info().rss for it in (process, *process.children(recursive=True))))
            time.sleep(0.05)
    if process.returncode:
        raise SystemExit(f"{arguments[0]} failed.")
    return {"seconds": time.perf_counter() - started, "peak_mib": peak / 2**20}


def videos(folder: Path) -> Rows:
    """The embedder has a tiny vision tower, and a text tower of SigLIP-base's size."""
    embedder, model = shape.save_embedder(folder, 768, 12), shape.save_model(folder, "tiny")
    paper = load_protocol("paper")
    protocol = paper.model_copy(update={"search": paper.search.model_copy(update={"model": embedder})})
    for seconds in (5, 720, 7200):
        video = str(ingest.make_video(folder / f"{seconds}.mp4", seconds, (1280, 720)))
        yield {"work": f"index, {seconds} s", **command("index", video, "--search_model", embedder)}
        yield {"work": f"search command, {seconds} s", **command("search", video, "w1", "--search_model", embedder)}
        library, times = VideoLibrary(protocol.search), []
        library.embedder.embed_query("warms up")
        for query in range(11):
            started = time.perf_counter()
            protocol.tool("seek_video_frames").run(library.open(video), {"query": f"w{query}"})
            times.append(time.perf_counter() - started)
        yield {"work": f"search, {seconds} s", "seconds": median(times[1:]), "first": times[0]}
        reflector = Reflector.from_pretrained(model, protocol.model_copy(update={"max_turn_tokens": 16}))
        first, second = (measure(lambda it=it: {"it": reflector.ask(video, it)}) for it in ("w1", "w2"))  # noqa: B023
        yield {"work": f"ask, {seconds} s", "seconds": second.seconds, "first": first.seconds}


def questions(folder: Path) -> Rows:
    lengths, model = shape.SHAPES["tiny"][2], shape.save_model(folder, "tiny")
    save_protocol(shape.make_protocol(folder, lengths).model_copy(update={"max_turn_tokens": 1}), folder)
    for count in (1, 3000, 30_000):
        asked = (shape.make_question(folder, replace(lengths, video_frames=10), it // 30, it) for it in range(count))
        write_questions(asked, folder / "q.jsonl")
        flags = ("--model_name_or_path", model, "--protocol", folder / "protocol.yaml", "--output_dir")
        results = ("evaluate", "--data", folder / "q.jsonl", "--batch_size", 30, *flags, folder / f"results{count}")
        yield {"work": f"evaluate, {count}", **command(*results)}
        yield {"work": f"evaluate again, {count}", **command(*results)}
        training = ("train_sdgrpo", "--dataset_name", folder / "q.jsonl", "--max_steps", 1, *flags)
        yield {"work": f"start training, {count}", **command(*training, folder / f"run{count}")}


def searches(folder: Path) -> Rows:
    for count in (1, 9):
        (folder / str(count)).mkdir()
        rounds = step.scripted(Settings(folder / str(count), shape="tiny"), searches=count, group_size=8)
        yield {"work": f"step, {count} a stage", "seconds": median(measure(it.ours).seconds for it in rounds)}


def main() -> None:
    parts = {it.__name__: it for it in (videos, questions, searches)}
    for name in sys.argv[1:] or parts:
        with TemporaryDirectory() as folder:
            os.environ["REFLECT_R1_CACHE"] = str(Path(folder) / "cache")
            output = sys.stdout
            with progress_to_stderr():
                for row in parts[name](Path(folder)):
                    print(json.dumps(row), file=output, flush=True)


if __name__ == "__main__":
    main()
