"""Past a limit, the refusal is quick and clear. Each command runs under a cap on memory and on processor time."""

import json
from fractions import Fraction

import av
import launching
import numpy as np
import pytest

ROW = {"id": 1, "video": "a.mp4", "question": "Why?", "options": ["a", "b"], "answer": "A"}
ALIASES = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(20))


def refused(*arguments):
    capped = 'ulimit -v 2000000 -t 20; exec reflect-r1 "$@"'
    done = launching.attempt("bash", "-c", capped, "-", *arguments, OPENBLAS_NUM_THREADS="1")
    assert done.returncode == 2 and "Traceback" not in done.stderr, done.stderr[-2000:]
    return done.stderr


def nested(depth):
    return json.dumps(ROW)[:-1] + f', "tag": {"[" * depth}{"]" * depth}}}'


TEXTS = {
    "long.jsonl": (json.dumps(ROW | {"question": "x" * 10**6}), "line 1: the question with its options has 1,000,0"),
    "long.csv": ("id,video,question,answer\n1,a.mp4," + "x" * 10**6, "line 2: not valid CSV (field larger than"),
    "options.jsonl": (json.dumps(ROW | {"options": ["a"] * 27}), "line 1: `options` must hold 2 to 26"),
    "deep.jsonl": (nested(40), "line 1: a tag is nested more than 32 deep"),
    "deeper.jsonl": (nested(10**6), "line 1: is nested more than 32 deep"),
    "digits.jsonl": ('{"id": ' + "1" * 10**6 + "}", "line 1: Exceeds the limit"),
    "deep.yaml": ("a: " + "[" * 10**5, "is nested more than 32 deep"),
    "aliases.yaml": (ALIASES, "has over 100,000 values"),
    "circle.yaml": ("a: &a [*a]", "is nested more than 32 deep"),
    "large.yaml": ("a: " + "x" * 10**7, "has over 1,000,000 characters"),
}


def command(path):
    verb = ("mix", path) if path.suffix == ".yaml" else ("convert", path, "--format", "questions")
    return "data", *verb, "--output", path.parent / "out.jsonl"


@pytest.mark.parametrize("name", TEXTS)
def test_text(tmp_path, name):
    (tmp_path / name).write_text(TEXTS[name][0])
    message = refused(*command(tmp_path / name))
    assert name in message and TEXTS[name][1] in message


@pytest.mark.parametrize("name", ["endless.jsonl", "endless.csv"])
def test_a_line_that_would_not_fit_in_memory(tmp_path, name):
    with open(tmp_path / name, "wb") as file:
        file.truncate(10**10)  # it takes no room on the disk
    assert f"{name}, line 1: has over 67,108,864 characters" in refused(*command(tmp_path / name))


@pytest.mark.parametrize(
    ("size", "seconds", "cause"),
    [((16, 16), [0, 10**6], "lasts 277.8 hours, and the limit is 24"), ((9000, 8000), [0], "frames are 9000 x 8000")],
)
def test_videos(tmp_path, size, seconds, cause):
    with av.open(tmp_path / "a.mkv", "w") as container:
        stream = container.add_stream("mjpeg", 1, width=size[0], height=size[1], pix_fmt="yuvj420p")
        for second in seconds:
            frame = av.VideoFrame.from_ndarray(np.zeros((size[1] * 3 // 2, size[0]), np.uint8), "yuvj420p")
            frame.pts, frame.time_base = second, Fraction(1)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    assert cause in refused("search", tmp_path / "a.mkv", "")
