"""Stand-ins on loopback, for what a real server will not do on request."""

import hashlib
import json
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from urllib.parse import unquote, urlsplit

from scripts import answer, call


@contextmanager
def serving(respond):
    """`respond(handler, body)` gives a status, a body, and headers. Yields the address."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, content, headers = respond(self, self.rfile.read(int(self.headers.get("Content-Length", 0))))
            content = content if isinstance(content, bytes) else json.dumps(content).encode()
            self.send_response(status)
            for name, value in {"Content-Type": "application/json", "Content-Length": len(content), **headers}.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else content)

        do_POST = do_HEAD = do_GET

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def completion(content, finish_reason="stop", **message):
    choice = {
        "index": 0,
        "finish_reason": finish_reason,
        "message": {"role": "assistant", "content": content} | message,
    }
    return 200, {"choices": [choice], "usage": {"prompt_tokens": 100, "completion_tokens": 10}}, {}


def hub(repositories, downloads):
    """Serves folders as the Hub's data sets, by id, and lists in `downloads` the files that were fetched."""
    commit = "c" * 40

    def respond(handler, body):
        parts = unquote(urlsplit(handler.path).path).removeprefix("/api").split("/")[2:]
        name, action = "/".join(parts[:2]), parts[2:]
        if name not in repositories:
            return 404, {"error": "Repository not found"}, {"X-Error-Code": "RepoNotFound"}
        root = repositories[name]
        if action[:1] == ["resolve"]:
            content = root.joinpath(*action[2:]).read_bytes()
            downloads.extend(["/".join(action[2:])] * (handler.command == "GET"))
            return 200, content, {"X-Repo-Commit": commit, "ETag": hashlib.sha1(content).hexdigest()}
        if action[:1] != ["tree"]:
            return 200, {"id": name, "sha": commit}, {}
        files = {it.relative_to(root).as_posix(): it.read_bytes() for it in root.rglob("*") if it.is_file()}
        tree = [{"path": path, "size": len(it), "oid": hashlib.sha1(it).hexdigest()} for path, it in files.items()]
        return 200, [{"type": "file"} | entry for entry in tree], {}

    return respond


def words_of(content):
    contents = [message["content"] for message in json.loads(content)["messages"]]
    return "\n".join(it if isinstance(it, str) else "".join(part.get("text", "") for part in it) for it in contents)


def teach(handler, content):
    """Writes questions whose answer is "a cup", misses them as a judge, and gets them right as a teacher."""
    words, messages = words_of(content), json.loads(content)["messages"]
    if "Write one multiple-choice question" in words:
        number = int(hashlib.sha1(content).hexdigest()[:6], 16)
        return completion(f"Question: What falls at {number}?\nRight: a cup\nWrong: a pen\nWrong: a hat\nWrong: a key")
    if "likeliest answer" in words:
        return completion("I don't know")
    # A search follows each prompt that asks for one, and an answer follows its frames.
    replies = [it["content"] for it in messages if it["role"] == "assistant"]
    if "seek_video_frames" in words and "<tool_call>" not in "".join(replies[-1:]):
        return completion(call(query="a"))
    return completion(answer("a cup"))
