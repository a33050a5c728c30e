"""Writing H.264 in which a picture comes back the same in every video, so that it is embedded only once."""

from collections.abc import Iterable
from pathlib import Path

import av
from PIL import Image

from reflect_r1.files import write_whole

_LOSSLESS = {"qp": "0", "preset": "ultrafast"}
_KEY_FRAMES_ONLY = {"qp": "20", "g": "1", "preset": "veryfast"}  # no frame depends on its neighbours


def write_video(path: str | Path, pictures: Iterable[Image.Image], fps: int = 2, lossless: bool = True) -> None:
    with write_whole(Path(path), binary=True) as file, av.open(file, "w", format="mp4") as container:
        stream = container.add_stream("libx264", rate=fps, options=_LOSSLESS if lossless else _KEY_FRAMES_ONLY)
        for place, picture in enumerate(pictures):
            if not place:
                stream.codec_context.width, stream.codec_context.height = picture.size
            container.mux(stream.encode(av.VideoFrame.from_image(picture)))
        container.mux(stream.encode())
