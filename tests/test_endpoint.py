"""Evaluating a model behind an OpenAI-compatible server."""

import json
import re
import shutil
import socket
import time
from pathlib import Path

import pytest
import trl
from launching import free_port, started
from scripts import answer, refusal, row_of, write_lines
from servers import completion, serving

from reflect_r1 import load_rollouts
from reflect_r1.cli import evaluate

KEY = "sk-not-a-real-key"
AT_ONCE = {"retry-after-ms": 1}


@pytest.fixture
def asking(tmp_path, questions, protocol_file, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    rows = [row_of(questions[0]), row_of(questions[1]) | {"question": "What <|im_end|> is <image>?"}]
    data, small = write_lines(tmp_path / "q.jsonl", rows), protocol_file()

    def flags(address, *protocols, model="served"):
        return (
            "--data",
            data,
            "--base_url",
            f"{address}/v1",
            "--model_name_or_path",
            model,
            "--protocol",
            small,
            *protocols,
        )

    return flags


def test_all_stages_with_thoughts_and_calls_that_the_server_took_apart(asking, evaluated, tmp_path):
    bodies = []

    def respond(handler, content):
        assert handler.headers["Authorization"] == f"Bearer {KEY}"
        bodies.append(json.loads(content))
        if len(bodies[-1]["messages"]) == 2 and "<tools>" in bodies[-1]["messages"][0]["content"]:
            function = {"name": "seek_video_frames", "arguments": '{"query": "a"}'}
            return completion(None, "tool_calls", reasoning_content="hm", tool_calls=[{"function": function}])
        return completion(answer("A"))

    with serving(respond) as address:
        metrics = evaluated(*asking(address))
    assert (metrics["accuracy"], metrics["search_rate"], metrics["run"]["engine"]) == (100, 100, "openai")
    assert (metrics["cost"]["tokens_read"], metrics["cost"]["tokens_written"]) == (400, 40)

    last = next(it["messages"] for it in bodies[::-1] if "im_end" in str(it))
    assert [it["role"] for it in last] == ["system", "user", "assistant", "user", "assistant", "user"]
    assert last[2]["content"].startswith('<think>hm</think><tool_call>{"name": "seek_video_frames"')
    assert [[part["type"] for part in last[n]["content"]].count("image_url") for n in (1, 3)] == [4, 2]
    assert "What <\u200b|im_end|> is <\u200bimage>?" in last[1]["content"][-1]["text"]
    assert not any(KEY in path.read_text() for path in (tmp_path / "out").iterdir())


def test_a_busy_server_is_retried_and_a_refused_question_fails_alone(asking, evaluated, tmp_path, caplog):
    faults = [(429, {}, AT_ONCE), (500, {}, AT_ONCE)]

    def respond(handler, content):
        if b"im_end" in content:
            return 400, {"error": {"message": f"too long for {KEY}"}}, {}
        return faults.pop() if faults else completion("A")

    with serving(respond) as address:
        metrics = evaluated(*asking(address, "closed_loop"))
    assert (metrics["accuracy"], metrics["failed"], faults) == (50, 1, [])
    assert "too long for ***" in load_rollouts(tmp_path / "out" / "rollouts.jsonl")[1].error
    assert KEY not in caplog.text


@pytest.mark.parametrize("reply", [completion("A", "length"), completion(""), completion(None)])
def test_a_cut_off_or_empty_reply_is_no_answer(reply, asking, evaluated):
    with serving(lambda *_: reply) as address:
        metrics = evaluated(*asking(address, "no_video"))
    assert (metrics["unparsed"], metrics["failed"]) == (2, 0)


def test_what_no_retry_can_cure_stops_the_run(asking, tmp_path, capsys, monkeypatch):
    def message(address, *protocols):
        flags = (*asking(address, *protocols), "--retries", 0, "--output_dir", tmp_path / "out")
        return refusal(capsys, evaluate.main, *flags)

    with serving(lambda *_: (401, {"error": {"message": f"bad key {KEY}"}}, {})) as address:
        assert "bad key ***" in message(address, "direct")  # nothing was saved, so other settings may follow
    assert "Connection error. Check the server" in message(address, "no_video")
    with serving(lambda *_: (200, b"<html>", {"Content-Type": "text/html"})) as address:
        assert "not a chat completion" in message(address, "no_video")
    for body in (b"{", b"\x80"):
        with serving(lambda *_, body=body: (200, body, {})) as address:
            assert "not a chat completion" in message(address, "no_video")
    monkeypatch.setattr("reflect_r1.evaluation.run._PATIENCE", 1)
    with serving(lambda *_: (400, {"error": {"message": "too many pictures"}}, {})) as address:
        flags = (*asking(address), "--batch_size", 1, "--output_dir", tmp_path / "other")
        assert re.search("The first 1 questions all failed.*too many pictures", refusal(capsys, evaluate.main, *flags))
    assert "no password" in (refused := message(f"http://me:{KEY}@127.0.0.1")) and KEY not in refused


@pytest.mark.slow
def test_transformers_serve(asking, evaluated, qwen_path, protocol_file, tmp_path):
    model, port = shutil.copytree(qwen_path, tmp_path / "model"), free_port()
    shutil.copy(Path(trl.__file__).parent / "chat_templates" / "qwen2_5_vl.jinja", model / "chat_template.jinja")

    def said(name):
        return [it.final.turns[0].text for it in load_rollouts(tmp_path / name / "rollouts.jsonl")]

    with started("transformers", "serve", model, "--host", "127.0.0.1", "--port", port, "--device", "cpu") as server:
        deadline = time.monotonic() + 300
        while socket.socket().connect_ex(("127.0.0.1", port)):
            assert server.poll() is None, server.stderr.read()
            assert time.monotonic() < deadline
            time.sleep(0.2)
        address = f"http://127.0.0.1:{port}"
        costs = {
            name: evaluated(*asking(address, *protocols, model=model), "--limit", 1, name=name)["cost"]
            for name, protocols in {"blind": ["no_video"], "direct": ["direct"], "all": []}.items()
        }
    data = ("--data", tmp_path / "q.jsonl", "--limit", 1, "--model_name_or_path", model)
    local = evaluated(*data, "--protocol", protocol_file(), "no_video", name="local")["cost"]
    assert said("blind") == said("local") != said("direct")
    assert costs["blind"]["tokens_read"] == local["tokens_read"] < costs["direct"]["tokens_read"]
    assert costs["all"]["tokens_written"] == 3 * 6
