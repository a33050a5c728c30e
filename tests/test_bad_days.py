"""Every long job, killed at random moments and out of room, ends as an unbroken run of it does."""

import json
import os
import random
import shutil
import signal
from dataclasses import replace

import pytest
from mishaps import attempt
from scripts import noise_video, reported, row_of, varied_turns, weights, write_lines

from reflect_r1 import load_rollouts
from reflect_r1.video.library import VideoLibrary

JOBS = ["index", "synthesize", "evaluate", "sft", "sdgrpo"]
ROUNDS = int(os.environ.get("REFLECT_R1_TEST_ROUNDS", 1))


@pytest.fixture(scope="module")
def asked(questions, tmp_path_factory):
    folder = tmp_path_factory.mktemp("asked")
    videos = [noise_video(folder / f"{seed}.mp4", seed, frames=60) for seed in range(8)]
    write_lines(folder / "q.jsonl", [row_of(replace(questions[0], id=f"q{n}", video=videos[n % 8])) for n in range(24)])
    return folder / "q.jsonl"


@pytest.fixture(scope="module", params=JOBS)
def job(request, asked, flags, qwen_path, protocol_file, protocol, tmp_path_factory):
    """A function that runs it in a folder, one that reads its result, the unbroken result, and how long that took."""
    name, named = request.param, ("--protocol", protocol_file())

    def run(folder, **mishap):
        out = folder / "out"
        if name == "index":
            command = ("index", asked, *named)
        elif name == "synthesize":
            command = ("data", "synthesize", asked, *named, "--output", out / "t.jsonl", "--batch_size", 3, "--resume")
        elif name == "evaluate":
            command = ("evaluate", "--data", asked, "--model_name_or_path", qwen_path, *named, "--output_dir", out)
            command += ("--batch_size", 3, "--temperature", 1)
        else:
            command = (f"train_{name}", *flags(name, qwen_path), "--output_dir", out, "--resume_from_checkpoint")
            command += ("--max_steps", 8, "--save_steps", 2, "--save_total_limit", 1)
        return attempt(command, {"REFLECT_R1_CACHE": str(folder / "store")}, **mishap)

    def result(folder):
        out = folder / "out"
        if name == "index":
            with pytest.MonkeyPatch.context() as patch:
                patch.setenv("REFLECT_R1_CACHE", str(folder / "store"))
                patch.setattr("reflect_r1.video.store.decode_video", None)  # all must be there
                patch.setattr("reflect_r1.video.embedding.Embedder.embed_video", None)
                library = VideoLibrary(protocol.search)
                clips = [library.open(str(it)) for it in sorted(asked.parent.glob("*.mp4"))]
                return [(it.video.digests, it.embeddings.tolist()) for it in clips]
        if name == "synthesize":
            return list(load_rollouts(out / "t.jsonl"))
        rollouts = name != "sft" and list(load_rollouts(out / "rollouts.jsonl"))
        return rollouts, (out / "answers.jsonl").read_text() if name == "evaluate" else weights(out).tolist()

    unbroken = run(folder := tmp_path_factory.mktemp("unbroken"))
    assert unbroken.status == 0, unbroken.output
    return run, result, result(folder), unbroken.seconds


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(ROUNDS))
def test_killed_at_random_moments(job, tmp_path_factory, seed, record_property):
    (run, result, expected, seconds), rng, kills = job, random.Random(seed), 0
    while not kills:
        folder, seconds = tmp_path_factory.mktemp("killed"), seconds * 0.8  # sooner, if the last try was too late
        while (ended := run(folder, kill_after=seconds * rng.uniform(0.1, 1) if kills < 3 else None)).status:
            assert ended.status == -signal.SIGKILL, ended.output
            kills += 1
    record_property("kills", kills)
    assert result(folder) == expected


@pytest.mark.slow
def test_out_of_room(job, tmp_path):
    run, result, expected, _ = job
    endings = [run(tmp_path, largest_file=size) for size in (2000, 40_000, 300_000)]
    assert endings[0].status == 2
    for ended in endings:
        assert ended.status == 0 or (ended.status == 2 and str(tmp_path) in ended.output), ended.output
    assert run(tmp_path).status == 0 and result(tmp_path) == expected


def test_only_a_video_that_changed_under_its_name_is_asked_about_again(
    questions, protocol_file, evaluated, speaking, tmp_path, capsys
):
    asked = [replace(it, video=shutil.copy(it.video, tmp_path)) for it in questions]
    data = write_lines(tmp_path / "q.jsonl", map(row_of, asked))
    flags, script = speaking(varied_turns)

    def asked_about():
        found = []
        for job in (
            lambda: evaluated("--data", data, *flags, "--batch_size", 1),
            lambda: reported(capsys, "synthesize", data, *flags, "--output", tmp_path / "t.jsonl", "--resume"),
        ):
            script.requests.clear()
            job()
            found.append({it.rollout.question.id for it in script.requests})
        return found

    assert asked_about() == [{"q0", "q1"}] * 2
    os.utime(asked[0].video)
    content = (tmp_path / "1.mp4").read_bytes()
    (tmp_path / "1.mp4").write_bytes(content.replace(b"Lavf", b"Lavg"))  # of the same size
    assert asked_about() == [{"q1"}] * 2
    assert asked_about() == [set()] * 2
    assert json.loads((tmp_path / "out" / "metrics.json").read_text())["failed"] == 0
