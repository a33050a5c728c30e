"""Haystack-LVBench: which frames are compared, and how."""

import json

import av
import layouts
import numpy as np
import pytest
import torch
from PIL import Image
from pytest import approx
from scripts import answer, call, refusal, write_lines

from reflect_r1.cli import evaluate
from reflect_r1.evaluation.ssim import Picture
from reflect_r1.video.numbered import numbered_frames
from reflect_r1.video.writing import write_video


def ssim_by_convolution(first, second):
    """The textbook form, on `(channels, height, width)`."""
    line = torch.exp(-(torch.arange(-5.0, 6, dtype=torch.float64) ** 2) / 4.5)
    window = torch.outer(line, line)[None, None] / line.sum() ** 2
    x, y = (torch.tensor(it / 255)[:, None] for it in (first, second))
    mx, my, xx, yy, xy = (torch.nn.functional.conv2d(it, window, padding=5) for it in (x, y, x * x, y * y, x * y))
    above = (2 * mx * my + 1e-4) * (2 * (xy - mx * my) + 9e-4)
    return (above / ((mx**2 + my**2 + 1e-4) * (xx - mx**2 + yy - my**2 + 9e-4))).mean().item()


def both_ssims(first, second):
    return ssim_by_convolution(first.transpose(2, 0, 1), second.transpose(2, 0, 1)), ssim_by_convolution(first, second)


def test_ssim_and_its_swapped_form():
    first = np.random.default_rng(0).integers(0, 256, (40, 70, 3), np.uint8)
    second = np.roll(first, 1, axis=0) // 2 + first // 2
    standard, swapped = both_ssims(first, second)
    assert Picture(first).similarity(Picture(second)) == approx([standard, swapped], abs=1e-5)
    assert abs(standard - swapped) > 0.02
    assert Picture(first).similarity(Picture(first)) == approx([1, 1])


@pytest.mark.parametrize(
    ("suffix", "codec"), [("mp4", "libx264"), ("mkv", "libx264"), ("ts", "libx264"), ("avi", "mpeg4")]
)
def test_a_frame_by_number_is_the_one_that_decoding_all_gives(tmp_path, suffix, codec):
    path, rng = tmp_path / f"a.{suffix}", np.random.default_rng(0)
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, rate=30, width=32, height=16, options={"g": "40", "bf": "2"})
        still = rng.integers(0, 256, (16, 32, 3), np.uint8)
        for number in range(300):
            still[number % 16] = rng.integers(0, 256, 3)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(still, "rgb24")))
        container.mux(stream.encode())
    with av.open(path) as container:
        every = [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
    found = dict(numbered_frames(path, [299, 0, 119, 120, 200, 200, 300, -1]))
    assert list(found) == [0, 119, 120, 200, 299]
    assert all(np.array_equal(pixels, every[number]) for number, pixels in found.items())


def parts(scores):
    return [scores[key] for key in ("precision", "recall", "f1")]


def test_haystack_on_paper(tmp_path, videos, speaking, evaluated):
    """The video is dark for 20 s, then light. The marks are at 5 s and 35 s; 5 s, 5 s and past the end; and 5 s."""

    def at(time):
        return call(query="a", start_time=time, end_time=time)

    searches = {"@u-grey_3": ([at(10), at(10.5)], [at(10), at(15)]), "@u-grey_4": ([at(30)], [at(0)])}

    def turns(rollout):
        first, last = searches.get(rollout.question.id, ([], []))
        return {"intuition": [*first, answer("A")], "verification": [answer("A")], "arbitration": [*last, answer("A")]}

    data = ("--benchmark", "haystack", "--data", layouts.longvideobench(tmp_path / "d", videos[0]))
    metrics = evaluated(*data, *speaking(turns)[0])
    found = metrics["keyframes"]
    assert (metrics["accuracy"], metrics["questions"]) == (approx(200 / 3), 3)
    assert (found["frames"], found["without_frames"], found["official"]["questions"]) == (approx(5 / 3), 1, 2)

    sums = 100 * np.array([1 / 3 + 1 / 2, 1 / 2 + 2 / 3, 2 / 5 + 4 / 7])
    assert parts(found["temporal"]) == approx(sums / 3) and parts(found["official"]["temporal"]) == approx(sums / 2)
    dark, light = (pixels for _, pixels in numbered_frames(tmp_path / "d" / "videos" / "grey.mp4", [0, 159]))
    for scores, unlike, count in zip((found, found["official"]), both_ssims(dark, light), (3, 2), strict=True):
        mean = 100 * (1 + (1 + unlike) / 2) / count  # one question misses a light frame, and the other adds one
        assert parts(scores["visual"]) == approx([mean] * 3, abs=0.01) and unlike < 0.5

    assert json.loads((tmp_path / "out" / "submission.json").read_text())[0]["keyframe_timestamps"] == [10, 10.5, 15]
    again = evaluated(*data, "--predictions", tmp_path / "out" / "predictions.jsonl", "--ssim", "false", name="again")
    assert again["keyframes"]["temporal"] == found["temporal"] and "visual" not in again["keyframes"]


def test_t_stars_file_with_a_time_past_the_end_and_a_lost_video(tmp_path, evaluated, capsys):
    (tmp_path / "videos").mkdir()
    write_video(tmp_path / "videos" / "x.mp4", [Image.new("L", (16, 16), 99)] * 60, 30)
    row = {"video_id": "x", "question": "?", "options": "A) a\nB) b", "answer": "B", "gt_frame_index": [30]}
    data = layouts.put(tmp_path / "t.json", [row | {"video_path": f"videos/{it}.mp4"} for it in ("x", "gone")])
    rows = [{"id": f"t/{n}", "response": "B", "keyframes": [1, 1.0, 99]} for n in (0, 1)]
    arguments = ("--benchmark", "haystack", "--data", data, "--predictions", write_lines(tmp_path / "p.jsonl", rows))
    found = evaluated(*arguments)["keyframes"]
    assert (found["frames"], found["unreadable"]) == (2, 1)
    assert parts(found["temporal"]) == approx([25, 50, 100 / 3]) == parts(found["visual"])
    assert parts(found["official"]["visual"]) == approx([100] * 3)

    refused = (capsys, evaluate.main, *arguments, "--output_dir", tmp_path / "b", "--overwrite")
    (tmp_path / "videos" / "x.mp4").unlink()
    assert "No video could be read" in refusal(*refused)
    write_lines(tmp_path / "p.jsonl", [rows[0] | {"keyframes": ["1s"]}])
    assert "p.jsonl, line 1: `keyframes` must be a list of seconds" in refusal(*refused)
