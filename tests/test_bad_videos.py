"""A video that cannot be used is named with its cause, and costs only its own questions."""

import os
import pickle
import shutil
import sqlite3
import struct
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import hazards
import launching
import numpy as np
import pytest
from scripts import Script, noise_video, refusal, varied_turns

from reflect_r1.cli.main import main
from reflect_r1.errors import UserError, VideoError
from reflect_r1.protocol.stages import SearchSettings
from reflect_r1.rollout.batches import roll_out_in_batches
from reflect_r1.video import store as store_module
from reflect_r1.video.cache import ArrayCache
from reflect_r1.video.decode import tried_duration
from reflect_r1.video.library import VideoLibrary
from reflect_r1.video.store import FrameStore


def assert_refused(path, cause):
    for read in (FrameStore(SearchSettings()).open, tried_duration):
        with pytest.raises(VideoError, match=cause) as caught:
            read(str(path))
        assert str(caught.value).startswith(f"{path}: ")


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *[(f"a.{it}", ()) for it in ("mp4", "mkv", "avi", "gif")],
        ("streaming.mp4", ("-movflags", "faststart")),
        ("fragmented.mp4", ("-g", 10, "-movflags", "frag_keyframe+empty_moov")),
        ("a.webm", ("-deadline", "realtime")),
    ],
)
def test_a_download_that_stopped(ffmpeg, tmp_path, name, options):
    ffmpeg("-f", "lavfi", "-i", "testsrc=d=4:s=96x64", "-f", "lavfi", "-i", "sine=d=4", *options, tmp_path / name)
    assert tried_duration(tmp_path / name) == pytest.approx(4, abs=0.2)
    whole = (tmp_path / name).read_bytes()
    for share in (0.43, 0.61, 0.8):
        (tmp_path / name).write_bytes(whole[: int(share * len(whole))])
        assert_refused(tmp_path / name, "cut off")


def test_what_is_no_video(ffmpeg, tmp_path):
    (tmp_path / "empty.mp4").touch()
    (tmp_path / "page.mp4").write_text("<html>404 Not Found</html>" * 50)
    (tmp_path / "notes.txt").write_text("FFmpeg would draw this.\n" * 500)
    os.mkfifo(tmp_path / "pipe.mp4")
    ffmpeg("-f", "lavfi", "-i", "sine=d=1", tmp_path / "sound.mp4")
    song = ("-f", "lavfi", "-i", "sine=d=1", "-f", "lavfi", "-i", "testsrc=d=0.04", "-map", 0, "-map", 1)
    ffmpeg(*song, "-c:v", "mjpeg", tmp_path / "song.mp3")
    causes = {"empty.mp4": "is empty", "page.mp4": "not a video", "notes.txt": "not a video", "pipe.mp4": "not a file"}
    causes |= {
        "sound.mp4": "no video stream",
        "song.mp3": "no video stream",
        "gone.mp4": "No such file",
        "": "not a file",
    }
    for name, cause in causes.items():
        assert_refused(tmp_path / name, cause)


def test_no_path_or_playlist_reaches_a_server_or_another_file(videos, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(videos[0], "other.mp4")
    with HTTPServer(("127.0.0.1", 0), BaseHTTPRequestHandler) as server:
        url = f"http://127.0.0.1:{server.server_port}/a.mp4"
        assert_refused(url, "No such file")
        for target in (url, "other.mp4"):
            playlist = f"#EXTM3U\n#EXT-X-TARGETDURATION:6\n#EXTINF:6,\n{target}\n#EXT-X-ENDLIST\n"
            for name, text in (
                ("a.m3u8", playlist),
                ("a.mp4", playlist),
                ("b.mp4", f"ffconcat version 1.0\nfile {target}"),
            ):
                Path(name).write_text(text)
                assert_refused(name, "playlist|cannot be read")
        server.socket.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.socket.accept()


def test_a_decoder_that_hangs_or_crashes_costs_one_question(protocol, questions, tmp_path, monkeypatch):
    monkeypatch.setenv("REFLECT_R1_DECODE_TIMEOUT", "2")
    monkeypatch.setattr(store_module, "decode_video", hazards.decode_by_name)
    names = ["crashes", "fine", "hangs", "slow"]
    asked = [
        replace(questions[0], id=it, video=noise_video(tmp_path / f"{it}.mp4", 70 + n)) for n, it in enumerate(names)
    ]
    batches = roll_out_in_batches(asked, protocol, Script(varied_turns), VideoLibrary(protocol.search), batch_size=2)
    assert [rollout.error for batch in batches for rollout in batch] == [
        f"{asked[0].video}: the decoder crashed on it (Segmentation fault).",
        None,
        f"{asked[2].video}: the decoder made no progress on it for 2 s.",
        None,  # it took longer than that, but kept going
    ]


def test_the_next_batch_is_decoded_while_this_one_is_used(tmp_path, monkeypatch):
    store, (second, first) = FrameStore(SearchSettings()), os.pipe()
    monkeypatch.setattr(store, "prepare", lambda path: os.write(first, path.encode()))
    ahead = store.reading_ahead([["a"], ["b"], ["c"]])
    next(ahead)
    assert {os.read(second, 1), os.read(second, 1)} == {b"a", b"b"}
    assert len(list(ahead)) == 2 and os.read(second, 1) == b"c"


def test_processes_that_index_one_video_at_once(models, tmp_path, monkeypatch):
    video = noise_video(tmp_path / "a.mp4", frames=200)
    script = "import sys; from reflect_r1.protocol.stages import *; from reflect_r1.video.store import *\n"
    script += "print(*FrameStore(SearchSettings()).open(sys.argv[1]).digests)"
    expected = FrameStore(SearchSettings()).open(video).digests
    monkeypatch.setenv("REFLECT_R1_CACHE", str(tmp_path / "new"))
    with ThreadPoolExecutor(4) as pool:
        outputs = list(pool.map(lambda _: launching.run("python", "-c", script, video), range(4)))
    assert [it.split() for it in outputs] == [expected] * 4
    assert FrameStore(SearchSettings()).open(video).digests == expected


def test_a_store_that_a_power_cut_left_in_stumps_is_rebuilt(protocol, tmp_path, monkeypatch):
    monkeypatch.setenv("REFLECT_R1_CACHE", str(tmp_path / "store"))
    video = noise_video(tmp_path / "a.mp4", frames=400)
    clip = VideoLibrary(protocol.search).open(video)
    expected = list(map(bytes, clip.video.pictures)), clip.embeddings.tolist()
    for keep in (1000, 0):
        files = list((tmp_path / "store").rglob("*.val"))
        assert len(files) == 2
        for file in files:
            os.truncate(file, keep)
        clip = VideoLibrary(protocol.search).open(video)
        assert (list(clip.video.pictures), clip.embeddings.tolist()) == expected


def test_the_store_never_unpickles(tmp_path, monkeypatch):
    monkeypatch.setenv("REFLECT_R1_CACHE", str(tmp_path))
    ArrayCache().put("key", values=np.zeros(1))
    with sqlite3.connect(tmp_path / "cache.db") as database:
        database.execute("UPDATE Cache SET mode = 4, value = ?", (pickle.dumps(b""),))
    with pytest.raises(UserError, match="not ours"):
        ArrayCache().get("key")


def test_by_default_the_store_leaves_half_of_a_small_disk(tmp_path, monkeypatch):
    monkeypatch.setattr(ArrayCache, "free", 10**7)
    monkeypatch.setenv("REFLECT_R1_CACHE", str(tmp_path))
    cache = ArrayCache()
    for number in range(100):
        cache.put_bytes(str(number), bytes(100_000))
    assert 3e6 < cache.size < 5.3e6


def test_index_shows_what_remains_and_search_keeps_other_pictures(models, videos, tmp_path, capsys):
    flags = ["--search_model", str(models / "siglip")]
    main(["index", *videos, *flags])
    shown = capsys.readouterr().err
    assert "0/24 [00:00<?" in shown and "24/24" in shown and "B to go, room for" in shown

    search = ["search", str(tmp_path / "a.mp4"), "", "--save", str(tmp_path / "frames"), *flags]
    shutil.copy(videos[0], tmp_path / "a.mp4")
    for _ in range(2):
        main(search)
    shutil.copy(videos[1], tmp_path / "a.mp4")
    assert "--overwrite" in refusal(capsys, main, *search)
    main([*search, "--overwrite"])


@pytest.mark.parametrize("factor", [0, 0.25, 50])
@pytest.mark.parametrize(
    ("name", "mark", "offset", "form"),
    [("a.mkv", b"\x44\x89\x88", 3, ">d"), ("a.avi", b"strh", 40, "<I"), ("a.mp4", b"mvhd", 20, ">I")],
)
def test_a_header_with_a_wrong_length(ffmpeg, tmp_path, name, mark, offset, form, factor):
    ffmpeg("-f", "lavfi", "-i", "testsrc=d=4:s=96x64", tmp_path / name)
    store, content = FrameStore(SearchSettings()), bytearray((tmp_path / name).read_bytes())
    honest, place = store.open(str(tmp_path / name)), content.index(mark) + offset
    (stated,) = struct.unpack_from(form, content, place)
    assert stated in (4000, 100)  # milliseconds, or frames
    struct.pack_into(form, content, place, int(stated * factor))
    (tmp_path / name).write_bytes(content)
    lying = store.open(str(tmp_path / name))
    assert (lying.times, lying.pictures, lying.duration) == (honest.times, honest.pictures, pytest.approx(4))
