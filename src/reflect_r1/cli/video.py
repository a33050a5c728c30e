"""`reflect-r1 index` and `reflect-r1 search`."""

import json
from argparse import Namespace
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING, Any

from reflect_r1.errors import UserError
from reflect_r1.files import refuse_overwrite, write_whole
from reflect_r1.ranks import gather, joined_ranks, my_share, rank

if TYPE_CHECKING:
    from reflect_r1.video.library import VideoLibrary

_QUESTION_SUFFIXES = {".jsonl", ".json", ".ndjson", ".csv", ".tsv", ".parquet"}


def add_commands(commands: Any) -> None:
    index = commands.add_parser("index", help="decode and embed videos ahead of time")
    index.add_argument("paths", nargs="+", type=Path, metavar="PATH", help="a video, a folder or a question file")
    index.add_argument("--video_root", help="where a question file's relative paths start")
    index.set_defaults(run=_index)

    search = commands.add_parser("search", help="find frames of a video, as the model's tool does")
    search.add_argument("video")
    search.add_argument("query")
    search.add_argument("--start_time", help="seconds, or minutes:seconds")
    search.add_argument("--end_time")
    search.add_argument("--num_frames", type=int, help="at most the protocol's limit, which is the default")
    search.add_argument("--save", type=Path, metavar="DIR", help="write the frames there as pictures")
    search.add_argument("--overwrite", action="store_true", help="replace other pictures with the same names")
    search.add_argument("--json", action="store_true", help="print a list of {time, score}")
    search.set_defaults(run=_search)

    for command in (index, search):
        command.add_argument("--protocol", default="paper", help="whose search settings to use: a name or a file")
        command.add_argument("--search_model", help="a SigLIP model, instead of the protocol's")


def _library(args: Namespace) -> VideoLibrary:
    from reflect_r1.protocol.loading import load_protocol
    from reflect_r1.video.library import VideoLibrary

    settings = load_protocol(args.protocol).search
    return VideoLibrary(settings.model_copy(update={"model": args.search_model or settings.model}))


def _videos_at(path: Path, video_root: str | None) -> list[str]:
    from reflect_r1.readers.questions import read_questions
    from reflect_r1.video.files import videos_in

    if path.is_dir():
        return list(map(str, videos_in(path)))
    if path.suffix.lower() in _QUESTION_SUFFIXES:
        return [question.video for question in read_questions(path, video_root)]
    return [str(path)]


def _index(args: Namespace) -> None:
    from reflect_r1.video.indexing import index_videos

    videos = list(dict.fromkeys(video for path in args.paths for video in _videos_at(path, args.video_root)))
    with joined_ranks():
        library = _library(args)
        frames = gather(index_videos(my_share(videos), library))
    if rank() == 0:
        failed = frames.count(0)
        print(f"Indexed {len(videos) - failed} video(s), {sum(frames)} frames, in {library.store.cache.folder}")
        if failed:
            raise UserError(f"{failed} video(s) could not be read.")


def _search(args: Namespace) -> None:
    from reflect_r1.protocol.tools import ToolError
    from reflect_r1.video.search import read_request, search

    library = _library(args)
    clip = library.open(args.video)
    arguments = {name: getattr(args, name) for name in ("query", "start_time", "end_time", "num_frames")}
    try:
        found = search(clip, read_request(clip, arguments))
    except ToolError as error:
        raise UserError(f"{args.video}: {error}") from error
    if args.save:
        _save({frame.time: library.store.picture(frame) for frame, _ in found}, args)
    if args.json:
        print(json.dumps([{"time": frame.time, "score": score} for frame, score in found]))
    else:
        print("\n".join(f"{frame.time:8.1f}s  {score:7.4f}" for frame, score in found))


def _save(pictures: dict[float, Any], args: Namespace) -> None:
    files = {}
    for time, picture in pictures.items():
        path = args.save / f"{Path(args.video).stem}_{time:08.2f}s.png"
        picture.save(content := BytesIO(), "PNG")
        files[path] = content.getvalue()
        if not args.overwrite and not (path.is_file() and path.read_bytes() == files[path]):
            refuse_overwrite(path, "--overwrite")
    for path, png in files.items():
        with write_whole(path, binary=True) as file:
            file.write(png)
