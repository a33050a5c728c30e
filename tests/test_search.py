import math

import numpy as np
import pytest
import tiny_models
from scripts import noise_video

from reflect_r1.demo.world import draw
from reflect_r1.protocol.frames import Tiling
from reflect_r1.protocol.stages import OverviewSettings, SearchSettings
from reflect_r1.protocol.tools import ToolError
from reflect_r1.video.library import VideoLibrary
from reflect_r1.video.overview import plan_overview
from reflect_r1.video.search import SEEK_RANDOM_FRAMES, SEEK_VIDEO_FRAMES, read_request, search
from reflect_r1.video.selection import select_diverse
from reflect_r1.video.writing import write_video


@pytest.fixture(scope="module")
def library(models):
    return VideoLibrary(SearchSettings(model=str(models / "siglip")))


@pytest.fixture(scope="module")
def clip(library, tmp_path_factory):
    return library.open(noise_video(tmp_path_factory.mktemp("long") / "a.mp4", frames=240))


def times(clip, tool=SEEK_VIDEO_FRAMES, **arguments):
    return [frame.time for frame in tool.run(clip, {"query": "a cup"} | arguments).frames]


@pytest.mark.parametrize("seed", range(5))
def test_selection_is_greedy_on_determinants(seed):
    rng = np.random.default_rng(seed)
    vectors, relevance = rng.normal(size=(30, 12)), rng.random(30)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    kernel, expected = np.diag(relevance) @ vectors @ vectors.T @ np.diag(relevance), []
    for _ in range(8):
        expected.append(max(range(30), key=lambda it: np.linalg.det(kernel[np.ix_([*expected, it], [*expected, it])])))
    assert select_diverse(relevance, vectors, 8) == expected


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"start_time": "12.5s", "end_time": 13}, [12.5, 13]),
        ({"start_time": "01:30", "end_time": "0:01:30.5"}, [90, 90.5]),
        ({"start_time": None, "end_time": "1"}, [0, 0.5, 1]),
        ({"start_time": -5, "end_time": 0.5}, [0, 0.5]),
        ({"start_time": 119, "end_time": 500}, [119, 119.5]),
        ({"start_time": 3.1, "end_time": 3.2}, [3]),
        ({"query": "", "num_frames": 3}, [20, 60, 100]),
    ],
)
def test_windows(clip, arguments, expected):
    assert times(clip, **arguments) == expected


@pytest.mark.parametrize(("asked", "count"), [(None, 8), (0, 1), (-3, 1), ("3", 3), (2.0, 2), (50, 8)])
def test_frames_are_distinct_in_order_and_as_many_as_allowed(clip, asked, count):
    found = times(clip, num_frames=asked, start_time=10, end_time=40)
    assert found == sorted(set(found)) and len(found) == count and found[0] >= 10 and found[-1] <= 40


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"start_time": 9, "end_time": 3}, "before start_time"),
        ({"start_time": 500}, "from 0 to 120.0"),
        ({"start_time": math.nan}, "start_time must be a number"),
        ({"end_time": "soon"}, "end_time must be a number"),
        ({"end_time": 10**400}, "end_time must be a number"),
        ({"num_frames": [1]}, "num_frames must be a number"),
        ({"query": 3}, "query must be text"),
        ({"start": 3}, "Unknown argument 'start'"),
    ],
)
def test_calls_that_cannot_run(clip, arguments, message):
    with pytest.raises(ToolError, match=message):
        times(clip, **arguments)


def test_a_still_video_gives_spread_times_and_is_embedded_once(library, tmp_path):
    write_video(tmp_path / "still.mp4", [draw("star")] * 40)
    clip, batches = library.open(str(tmp_path / "still.mp4")), []
    hook = library.embedder.model.vision_model.embeddings.register_forward_hook(
        lambda m, a, out: batches.append(len(out))
    )
    found = search(clip, read_request(clip, {"query": "a star", "num_frames": 4}))
    hook.remove()
    assert batches == [1]
    assert np.diff([frame.time for frame, _ in found]).min() >= 4 and all(math.isfinite(score) for _, score in found)


def test_another_embedder_never_gets_stale_vectors(videos, tmp_path):
    vectors = []
    for seed in (1, 2):
        tiny_models.save_siglip(tmp_path, seed)
        vectors.append(VideoLibrary(SearchSettings(model=str(tmp_path))).open(videos[0]).embeddings)
    assert not np.allclose(*vectors)


def test_the_random_control_keeps_the_window_and_repeats(clip):
    found = times(clip, SEEK_RANDOM_FRAMES, start_time=10, end_time=60)
    assert (
        found == times(clip, SEEK_RANDOM_FRAMES, start_time=10, end_time=60) != times(clip, start_time=10, end_time=60)
    )
    assert len(set(found)) == 8 and all(10 <= time <= 60 for time in found)


@pytest.mark.parametrize(
    ("settings", "tiling", "frames", "size"),
    [
        ({}, Tiling(), 240, (84, 56)),
        ({"max_frames": 11}, Tiling(), 10, (84, 56)),
        ({"fps": 0.1, "max_frame_tokens": 2, "min_frame_tokens": 1}, Tiling(), 12, (28, 28)),
        ({"max_tokens": 100}, Tiling(), 50, (56, 28)),
        ({"max_tokens": 640}, Tiling(64, 1, fixed_tokens=64), 10, (84, 56)),
        ({}, Tiling(64, 1, fixed_tokens=64, context=1280), 10, (84, 56)),
    ],
)
def test_the_overview_keeps_to_its_budget(clip, settings, tiling, frames, size):
    overview = plan_overview(clip, OverviewSettings(**settings), tiling)
    assert (len(set(overview.times)), overview.size) == (frames, size)
    assert overview.times[0] <= 6 and overview.times[-1] >= 114


@pytest.mark.parametrize("size", [(597, 336), (448, 448), (10, 10), (4000, 20), (20, 4000), (43, 43), (336, 597)])
@pytest.mark.parametrize("budget", [1, 4, 27, 256])
def test_fitting_never_exceeds_the_budget_and_is_stable(size, budget):
    fitted = Tiling().fit(size, budget)
    assert 1 <= math.prod(Tiling().grid(fitted)) <= budget and Tiling().fit(fitted) == fitted


@pytest.mark.slow
def test_pretrained_siglip_finds_the_red_car(clips):
    clip = VideoLibrary(SearchSettings(model="google/siglip-base-patch16-224", fps=1)).open(
        str(clips / "car-detection.mp4")
    )
    (time,) = times(clip, query="a red car", num_frames=1)
    assert 14 <= time <= 19
