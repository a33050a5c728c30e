"""Time `reflect-r1 view` on 2,000 made-up rollouts of the paper's size, and how soon Chromium shows the page.

python benchmarks/viewing.py VIDEO...
"""

import random
import shutil
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from playwright.sync_api import sync_playwright

from reflect_r1.protocol.frames import Frame, Tiling
from reflect_r1.protocol.loading import load_protocol
from reflect_r1.protocol.questions import Question
from reflect_r1.protocol.records import Rollout, Search, StageRecord, Turn, write_rollouts
from reflect_r1.protocol.rewards import score_rollout
from reflect_r1.protocol.turns import write_answer, write_call
from reflect_r1.video.library import Clip, VideoLibrary
from reflect_r1.video.overview import plan_overview

GROUPS, GROUP_SIZE = 250, 8
PROTOCOL = load_protocol("paper")


def made_up_group(clip: Clip, step: int, rng: random.Random) -> list[Rollout]:
    """Each search returns eight of its group's 64 frames, cropped so that no two groups share a picture."""
    crop = (step / 2500, 0.0, 1.0, 1.0)
    frames = [Frame(clip.path, it, clip.video.size, crop) for it in rng.choices(clip.file_times, k=64)]
    question = Question(str(step), clip.path, "What happens next?", ("this", "that", "both", "neither"), "A")
    overview, thought = plan_overview(clip, PROTOCOL.overview, Tiling()), "I look at the frames again. " * 18

    def stage(searches: bool) -> StageRecord:
        arguments, letter = {"query": "the next thing", "start_time": 1}, rng.choice("AABC")
        search = Search("seek_video_frames", arguments, tuple(rng.sample(frames, 8)), targeted=True)
        turns = [Turn(write_call(thought, "seek_video_frames", arguments), search=search)] * searches
        turns.append(Turn(write_answer(thought, letter)))
        return StageRecord(turns, "answered", letter, letter == "A", advantage=rng.gauss())

    group = [
        Rollout(question, index, step, overview, {name: stage(bool(it.tools)) for name, it in PROTOCOL.stages.items()})
        for index in range(GROUP_SIZE)
    ]
    for rollout in group:
        score_rollout(rollout, PROTOCOL)
    return group


if __name__ == "__main__":
    library, rng = VideoLibrary(PROTOCOL.search), random.Random(0)
    clips = [library.open(str(Path(it).absolute())) for it in sys.argv[1:]]
    with TemporaryDirectory() as scratch, sync_playwright() as playwright:
        data, output = Path(scratch, "rollouts.jsonl"), Path(scratch, "page.html")
        with open(data, "w", encoding="utf-8") as file:
            for step in range(GROUPS):
                write_rollouts(made_up_group(clips[step % len(clips)], step, rng), file)
        started = time.perf_counter()
        subprocess.run([sys.executable, "-m", "reflect_r1", "view", data, "--output", output], check=True)
        print(f"written in {time.perf_counter() - started:.1f} s, {output.stat().st_size / 1e6:.0f} MB")

        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        started = time.perf_counter()
        page.goto(output.as_uri())
        page.wait_for_function("() => document.images[0]?.naturalWidth")
        print(f"opened in {time.perf_counter() - started:.1f} s, with {page.evaluate('pictures.length'):,} pictures")
        started = time.perf_counter()
        page.fill("[name=words]", "nowhere")
        print(f"searched in {time.perf_counter() - started:.1f} s: {page.inner_text('output')}")
