"""Ten minutes of 720p H.264 to candidates and an overview, against the authors' decord, two reads, float resize."""

import os
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import av
import numpy as np
import torch
from PIL import Image
from rounds import Round, Settings
from torchvision.transforms.v2.functional import InterpolationMode, resize

from reflect_r1 import load_protocol
from reflect_r1.protocol.frames import Tiling
from reflect_r1.video.library import VideoLibrary
from reflect_r1.video.overview import plan_overview

_RATE, _LOOP_SECONDS = 30, 20
_TIME_TOLERANCE = 0.25
Times = dict[str, Sequence[float]]


def rounds(settings: Settings, b_frames: int = 3) -> Iterator[Round]:
    seconds, size = (_LOOP_SECONDS, (128, 72)) if settings.shape == "tiny" else (600, (1280, 720))
    video = settings.video or make_video(settings.folder / "video.mp4", seconds, size, b_frames)
    for number in range(settings.repeats):
        os.environ["REFLECT_R1_CACHE"] = str(settings.folder / f"cache{number}")
        yield Round(None if number else partial(_plain, video), partial(_ours, video), _check)


def _ours(video: Path) -> Times:
    protocol = load_protocol("paper")
    library = VideoLibrary(protocol.search)
    clip = library.open(str(video))
    overview = plan_overview(clip, protocol.overview, Tiling())
    library.store.pixels([(overview, overview.size)])
    return {"candidates": clip.file_times, "overview_frames": overview.times}


def _plain(video: Path) -> Times:
    protocol, tiling = load_protocol("paper"), Tiling()
    search, overview = protocol.search, protocol.overview

    def read(fps: float, max_frames: int, frame_tokens: int, offset: float) -> list[float]:
        import decord

        reader = decord.VideoReader(str(video))
        rate = reader.get_avg_fps()
        count = min(max_frames, round(len(reader) / rate * fps))
        indices = np.ceil((np.arange(count) + offset) * len(reader) / count - 0.5).astype(int)  # the nearest
        frames = torch.from_numpy(reader.get_batch(indices).asnumpy()).permute(0, 3, 1, 2)
        width, height = tiling.fit((frames.size(3), frames.size(2)), frame_tokens)
        # In parts, or the floats of a long video would not fit in memory.
        torch.cat([resize(part.float(), [height, width], InterpolationMode.BICUBIC) for part in frames.split(64)])
        return (indices / rate).tolist()

    overview_tokens = overview.max_tokens * tiling.frames // overview.max_frames
    return {
        "candidates": read(search.fps, search.max_candidates, search.max_frame_tokens, offset=0),
        "overview_frames": read(overview.fps, overview.max_frames, overview_tokens, offset=0.5),
    }


def _check(plain: Times, ours: Times) -> dict[str, float]:
    counts = [{name: len(times) for name, times in side.items()} for side in (plain, ours)]
    if counts[0] != counts[1]:
        raise SystemExit(f"The sides give different numbers of frames: {counts}")
    gap = max(float(np.abs(np.subtract(plain[name], ours[name])).max()) for name in plain)
    if not gap <= _TIME_TOLERANCE:
        raise SystemExit(f"The sides' frames are up to {gap:.3f} s apart.")
    return {**counts[0], "time_gap": gap}


def make_video(path: Path, seconds: int, size: tuple[int, int], b_frames: int = 3) -> Path:
    """Textures that slide over each other, with x264's usual structure. It is encoded once, and its packets looped."""
    rng, (width, height), loop = np.random.default_rng(0), size, path.with_suffix(".loop.mp4")

    def texture(grain: int) -> np.ndarray:
        noise = rng.integers(0, 256, (2 * height // grain + 1, 2 * width // grain + 1, 3), np.uint8)
        return np.array(Image.fromarray(noise).resize((2 * width, 2 * height), Image.Resampling.BICUBIC))

    scene, thing = texture(48) // 4 * 3 + texture(5) // 4, texture(12)[: height // 3, : width // 4]
    with av.open(loop, "w") as container:
        stream = container.add_stream("libx264", _RATE, {"preset": "veryfast", "bf": str(b_frames), "b": "2M"})
        stream.codec_context.width, stream.codec_context.height = size
        for share in np.linspace(0, 1, min(seconds, _LOOP_SECONDS) * _RATE, endpoint=False):
            picture = scene[int(share * height / 2) :, int(share * width) :][:height, :width].copy()
            top, left = int((1 - share) * height / 2), int(share * width / 2)
            picture[top : top + thing.shape[0], left : left + thing.shape[1]] = thing
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture, "rgb24")))
        container.mux(stream.encode())
    with av.open(path, "w") as container:
        for start in range(0, seconds, _LOOP_SECONDS):
            with av.open(loop) as source:
                original = source.streams.video[0]
                stream = stream if start else container.add_stream_from_template(original)
                for packet in (it for it in source.demux(original) if it.size):
                    shift = int(start / original.time_base)
                    packet.pts, packet.dts, packet.stream = packet.pts + shift, packet.dts + shift, stream
                    container.mux(packet)
    return path
