"""Decoders that go wrong, as FFmpeg does on files that nobody can make to order."""

import os
import signal
import time

from reflect_r1.video.decode import decode_video
from reflect_r1.video.isolation import alive, isolated


@isolated
def decode_by_name(path, *settings):
    name = os.path.basename(path)
    if name.startswith("hangs"):
        os.kill(os.getpid(), signal.SIGSTOP)
    if name.startswith("crashes"):
        os.kill(os.getpid(), signal.SIGSEGV)
    for _ in range(15 if name.startswith("slow") else 0):
        time.sleep(0.2)
        alive()
    return decode_video(path, *settings)
