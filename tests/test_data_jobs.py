"""Synthesis, selection and question writing, against a stand-in server that can misbehave."""

import json
import shutil
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path
from threading import Event, Lock

import layouts
import pytest
from launching import run, started
from scripts import Script, answer, call, call_with, noise_video, refusal, reported, row_of, write_lines
from servers import completion, serving, teach, words_of

from reflect_r1 import load_rollouts
from reflect_r1.cli import train
from reflect_r1.cli.main import main
from reflect_r1.errors import UserError
from reflect_r1.readers.questions import read_questions
from reflect_r1.synthesis.filtering import Rule
from reflect_r1.synthesis.synthesize import synthesize

KEY = "sk-not-a-real-key"
AT_ONCE = {"retry-after-ms": 1}


@pytest.fixture
def asked(tmp_path, questions):
    rows = [row_of(questions[number // 3]) | {"id": number, "question": f"Q{number}?"} for number in range(6)]
    return write_lines(tmp_path / "q.jsonl", rows)


@pytest.fixture
def via(tmp_path, protocol_file, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    small = protocol_file()

    def flags(address, output="out.jsonl"):
        model = ("--base_url", f"{address}/v1", "--model_name_or_path", "served", "--protocol", small)
        return (*model, "--output", tmp_path / output)

    return flags


def question_of(content):
    return next(number for number in range(99) if f"Q{number}?".encode() in content)


def turns_with(first="A", second="A", last="A"):
    return {
        "intuition": [call(query="a"), answer(first)],
        "verification": [answer(second)],
        "arbitration": [call(query="b"), answer(last)],
    }


def test_a_broken_frame_store_is_reported_and_no_finished_trace_is_asked_for_again(
    asked, speaking, tmp_path, capsys, monkeypatch
):
    def broken(*arguments):
        raise UserError("the store cannot be read")

    flags, script = speaking(turns_with())
    command = ("synthesize", asked, *flags, "--output", tmp_path / "t.jsonl", "--resume")
    reported(capsys, *command)
    script.requests.clear()
    monkeypatch.setattr("reflect_r1.synthesis.job.is_stale", broken)
    assert "the store cannot be read" in refusal(capsys, main, "data", *command) and not script.requests


def test_equal_shares_with_abstentions_and_overturns(protocol, questions, tmp_path):
    # Intuition passes 10 times of 30. Verification abstains 20 times, and arbitration overturns 20 times.
    def turns(rollout):
        number = int(rollout.question.id)
        return turns_with("AB"[number >= 10], "A" if number % 3 == 0 else "I don't know")

    def kept(**rule):
        many = [replace(questions[0], id=str(number)) for number in range(30)]
        report = synthesize(many, protocol, Script(turns), tmp_path / "t.jsonl", Rule(**rule))
        traces = load_rollouts(tmp_path / "t.jsonl")
        for name, counts in report["kept"].items():
            records = [it.stages[name] for it in traces if it.stages[name].imitate]
            assert len(records) == sum(counts.values()) and all(it.right or it.abstained for it in records)
        return list(report["kept"].values())

    assert kept() == [{"right": 10}, {"right": 8, "abstained": 2}, {"right": 7, "overturned": 3}]
    assert kept(size=15, abstention_share=0.4, overturn_share=0) == [
        {"right": 5},
        {"right": 3, "abstained": 2},
        {"right": 5},
    ]
    assert kept(balance=False) == [{"right": 10}, {"right": 10, "abstained": 20}, {"right": 10, "overturned": 20}]


def test_only_honest_verification_passes(protocol, questions, tmp_path):
    cases = {
        "shown": ({"evidence": [[0, 6]]}, turns_with(second="I don't know")),
        "missed": ({"evidence": "[[50, 60]]"}, turns_with(second="I don't know")),
        "lucky": ({}, turns_with() | {"intuition": [answer("A")]}),
    }
    asked = [replace(questions[0], id=id, tags=tags) for id, (tags, _) in cases.items()]
    teacher = Script(lambda rollout: cases[rollout.question.id][1])
    outcomes = synthesize(asked, protocol, teacher, tmp_path / "t.jsonl")["outcomes"]
    assert outcomes["verification"] == {"needless_abstention": 1, "abstained": 1, "guessed_without_frames": 1}
    with pytest.raises(UserError, match=r"No trace passed.*no_valid_search.*--balance false"):
        synthesize([asked[2]], protocol, Script(turns_with() | {"intuition": [answer("A")]}), tmp_path / "none.jsonl")
    assert not (tmp_path / "none.jsonl").exists()


def test_a_bad_day_at_the_server_loses_nothing(asked, via, tmp_path, capsys, caplog, flags, qwen_path):
    def slow():
        time.sleep(1.2)
        return teach_first

    teach_first = completion(call(query="a"))
    faults = {
        0: [lambda: (429, {}, AT_ONCE)],
        1: [lambda: (500, {}, AT_ONCE)],
        2: [slow, lambda: (200, b'{"choices": [', {"Content-Length": 999})],
        3: [lambda: completion("")],
        4: [lambda: completion("<think>On and", "length")],
        5: [lambda: (500, {"error": {"message": f"no {KEY}"}}, AT_ONCE)] * 3,
    }
    seen = []

    def respond(handler, content):
        assert handler.headers["Authorization"] == f"Bearer {KEY}"
        seen.append(number := question_of(content))
        return faults[number].pop(0)() if faults[number] else teach(handler, content)

    with serving(respond) as address:
        command = ("synthesize", asked, *via(address), "--retries", 2, "--timeout", 1)
        report = reported(capsys, *command)
        assert (report["failed"], report["outcomes"]["intuition"]) == (2, {"right": 3, "failed": 2, "out_of_tokens": 1})
        assert "question 3: The reply was empty" in caplog.text and "no ***" in caplog.text
        assert "--resume" in refusal(capsys, main, "data", *command)
        seen.clear()
        report = reported(capsys, *command, "--resume")
    assert (report["failed"], Counter(seen), report["kept"]["intuition"]) == (0, {3: 5, 5: 5}, {"right": 5})
    assert not any(KEY in it.read_text() for it in tmp_path.rglob("*.json*") if it.is_file())
    assert KEY not in caplog.text and "base64" not in (tmp_path / "out.jsonl").read_text()

    given = (*flags("sft", qwen_path), "--dataset_name", tmp_path / "out.jsonl", "--output_dir", tmp_path / "sft")
    call_with(train.sft, *given, "--max_steps", 1, "--video_root", tmp_path / "elsewhere")
    assert json.loads((tmp_path / "sft" / "trainer_state.json").read_text())["log_history"][0]["grad_norm"] > 0


def test_concurrency_is_bounded(asked, via, capsys):
    lock, now, most = Lock(), set(), []

    def respond(handler, content):
        with lock:
            now.add(handler)
            most.append(len(now))
        time.sleep(0.1)
        with lock:
            now.remove(handler)
        return completion("B")

    with serving(respond) as address:
        reported(capsys, "select", asked, *via(address), "--concurrency", 2)
    assert (len(most), max(most)) == (6, 2)


def test_select_keeps_only_what_the_judge_missed(asked, via, tmp_path, capsys, videos):
    replies = [completion(it) for it in ("A", "B. a pen", "I don't know", "Hm.", "")] + [completion("B", "length")]
    (tmp_path / "s.srt").write_text("1\n00:00:00,000 --> 00:00:06,000\nSECRET\n")
    rows = [json.loads(it) | {"subtitles": "s.srt", "kind": "x"} for it in Path(asked).read_text().splitlines()]
    write_lines(Path(asked), [*rows, rows[0] | {"id": "gone", "video": "gone.mp4"}])

    def respond(handler, content):
        assert content.count(b"base64") == 4 and b"SECRET" not in content
        return replies[question_of(content)]

    with serving(respond) as address:
        report = reported(capsys, "select", asked, *via(address))
    assert report["outcomes"] == {
        "failed": 2,
        "right": 1,
        "wrong": 1,
        "abstained": 1,
        "unparsed": 1,
        "out_of_tokens": 1,
    }
    assert read_questions(tmp_path / "out.jsonl") == read_questions(asked)[1:3]


def test_only_new_or_changed_questions_are_asked_and_other_settings_are_refused(asked, via, tmp_path, capsys):
    seen, home = [], tmp_path / "home"
    home.mkdir()
    rows = [json.loads(it) | {"video": "a.mp4"} for it in Path(asked).read_text().splitlines()]
    noise_video(home / "a.mp4")

    def respond(handler, content):
        seen.append(question_of(content))
        return completion("B")

    with serving(respond) as address:

        def select(folder, rows, *flags):
            seen.clear()
            return (
                "select",
                write_lines(tmp_path / folder / "q.jsonl", rows),
                *via(address, f"{folder}/h.jsonl"),
                *flags,
            )

        reported(capsys, *select("home", rows[:2]))
        home.rename(tmp_path / "moved")
        changed = [rows[0], rows[1] | {"answer": "B"}, rows[2]]
        assert reported(capsys, *select("moved", changed, "--resume"))["written"] == 2 and sorted(seen) == [1, 2]
        noise_video(tmp_path / "moved" / "a.mp4", frames=20)
        assert reported(capsys, *select("moved", changed, "--resume")) and len(seen) == 3

        before = (tmp_path / "moved" / "h.jsonl").read_text()
        warmer = select("moved", changed, "--temperature", 1)
        assert "`temperature` was 0.0, and is now 1.0" in refusal(capsys, main, "data", *warmer, "--resume")
        assert (tmp_path / "moved" / "h.jsonl").read_text() == before
        assert reported(capsys, *warmer, "--overwrite") and len(seen) == 3


def test_a_video_that_vanishes_during_a_job_fails_alone(questions, via, tmp_path, capsys):
    rows = [row_of(questions[0]) | {"id": it, "video": noise_video(tmp_path / f"{it}.mp4")} for it in "ab"]

    def respond(handler, content):
        for video in tmp_path.glob("*.mp4"):
            video.unlink()
        return completion("B")

    with serving(respond) as address:
        report = reported(capsys, "select", write_lines(tmp_path / "q.jsonl", rows), *via(address), "--batch_size", 1)
    assert report["outcomes"] == {"wrong": 1, "failed": 1}


def test_a_server_that_goes_down_stops_the_job(asked, via, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("reflect_r1.synthesis.job._PATIENCE", 2)
    up, seen = {0}, []

    def respond(handler, content):
        seen.append(number := question_of(content))
        return completion("B") if number in up else (503, {}, {})

    with serving(respond) as address:
        command = ("select", asked, *via(address), "--retries", 0, "--concurrency", 1)
        assert "2 questions in a row failed" in refusal(capsys, main, "data", *command)
        with open(tmp_path / "out.jsonl.work" / "rollouts.rank0.jsonl", "a") as file:
            file.write('{"key": "cut off by a ki')
        up.update(range(6))
        assert reported(capsys, *command)["written"] == 6 and seen == [0, 1, 2, 1, 2, 3, 4, 5]


@pytest.mark.slow
def test_killed_jobs_and_two_ranks_write_what_an_unbroken_one_does(asked, via, tmp_path, capsys):
    seen, reached, kill_at = [], Event(), [8, 22]

    def respond(handler, content):
        seen.append(question_of(content))
        if len(seen) in kill_at:
            reached.set()
            time.sleep(2)
        return teach(handler, content)

    with serving(respond) as address:
        command = ("data", "synthesize", asked, "--concurrency", 1, *via(address))
        for _ in kill_at:
            with started("reflect-r1", *command) as process:
                assert reached.wait(200)
            process.wait()
            reached.clear()
            assert not (tmp_path / "out.jsonl").exists()
        call_with(main, *command)
        # Five turns each, and again those of the two questions that were in hand.
        assert sorted(Counter(seen).values()) == [5, 5, 5, 5, 8, 9]
        call_with(main, *command, "--output", tmp_path / "unbroken.jsonl")
        seen.clear()
        kill_at.clear()
        ranks = ("torchrun", "--standalone", "--nproc_per_node", 2, "-m", "reflect_r1")
        assert json.loads(run(*ranks, *command, "--output", tmp_path / "ranks.jsonl"))["traces"] == 6
        assert len(seen) == 30 and len(list(tmp_path.glob("ranks.jsonl.work/rollouts*"))) == 2
    assert len({(tmp_path / f"{it}.jsonl").read_text() for it in ("out", "unbroken", "ranks")}) == 1


def test_questions_from_a_folder_with_and_without_captions(via, tmp_path, capsys):
    folder = tmp_path / "videos"
    (folder / "more").mkdir(parents=True)
    noise_video(folder / "more" / "long.mp4", frames=100)
    shutil.copy(noise_video(folder / "-short.mp4"), folder / "told.mp4")
    (folder / "told.txt").write_text("\ufeffA {question} <|im_end|> falls.\r\n")
    (folder / "empty.mp4").touch()
    pictures = []

    def respond(handler, content):
        pictures.append(content.count(b"base64"))
        assert pictures[-1] or "A {question} <\u200b|im_end|> falls." in words_of(content)
        return teach(handler, content)

    with serving(respond) as address:
        report = reported(capsys, "questions", folder, *via(address), "--scene_seconds", 10, "--per_video", 2)
    assert report == {"scenes": 4, "written": 4, "left_out": {"unreadable_video": 1}} and pictures == [0, 8, 8, 8]
    questions = read_questions(tmp_path / "out.jsonl")
    assert sorted(it.answer for it in questions) == list("ABCD")
    assert {(it.choices[it.answer], it.tags["origin"], it.tags["written_by"]) for it in questions} == {
        ("a cup", "model-written", "served")
    }
    assert [(it.end - it.start, it.tags["written_from"]) for it in questions if it.end] == [(10, "frames")] * 2


def test_questions_from_panda_and_from_a_caption_file(via, tmp_path, capsys, videos):
    panda = layouts.panda70m(tmp_path / "panda", videos[0])
    with serving(teach) as address:
        report = reported(capsys, "questions", panda, "--format", "panda70m", *via(address), "--whole_video")
        assert report["left_out"] == {"missing_video": 2}
        written = read_questions(tmp_path / "out.jsonl")
        assert [(it.end, it.tags["evidence"], it.tags["caption"]) for it in written] == [
            (None, [[0, 2]], "A cup falls."),
            (None, [[3, 5.5]], "A man's hat."),
        ]
        (tmp_path / "c.csv").write_text(f"Video;Caption;start;end\n{videos[0]};It falls.;1;3\n{videos[1]};;;\n")
        reported(capsys, "questions", tmp_path / "c.csv", *via(address, "own.jsonl"))
        own = read_questions(tmp_path / "own.jsonl")
        assert [(it.start, it.end, it.tags["written_from"]) for it in own] == [(1, 3, "caption"), (0, None, "frames")]
        (tmp_path / "c.csv").write_text("video,caption,start\na.mp4,It falls.,soon\n")
        assert "c.csv, line 2" in refusal(
            capsys, main, "data", "questions", tmp_path / "c.csv", *via(address, "x.jsonl")
        )


def test_what_a_writer_gets_wrong_is_counted(via, tmp_path, capsys, videos):
    def five(question, *options):
        return f"Question: {question}\nRight: {options[0]}\n" + "".join(f"Wrong: {it}\n" for it in options[1:])

    replies = [
        "Sure!\n**Question:** What falls?\n- **Right:** A. Cup.\n"
        "- Wrong 1: B. pen\n- Wrong 2: C. hat\n- Wrong 3: D. key",
        five("what falls?", *"wxyz"),
        five("...", *["..."] * 4),
        five("What rises?", *"xyz"),
        five("What rises?", "Cup", "cup.", "y", "z"),
        five("What does the caption name?", *"wxyz"),
        five("What colour is the red cup?", "red", "x", "y", "z"),
    ]
    rows = [{"video": videos[0], "caption": f"Q{number}?"} for number in range(len(replies))]
    with serving(lambda _, content: completion(replies[question_of(content)])) as address:
        report = reported(capsys, "questions", write_lines(tmp_path / "c.jsonl", rows), *via(address))
    faults = ("same_question_again", "repeated_option", "refers_to_its_source", "gives_the_answer_away")
    assert report["left_out"] == {"malformed": 2, **dict.fromkeys(faults, 1)}
    (question,) = read_questions(tmp_path / "out.jsonl")
    assert (sorted(question.options), question.choices[question.answer]) == (["Cup", "hat", "key", "pen"], "Cup")


def test_a_local_model_is_a_teacher_and_a_judge(asked, speaking, tmp_path, capsys):
    flags, _ = speaking(turns_with() | {"answer": ["B"]})
    assert reported(capsys, "synthesize", asked, *flags, "--output", tmp_path / "t.jsonl")["passed_percent"] == 100
    assert reported(capsys, "select", asked, *flags, "--output", tmp_path / "h.jsonl")["written"] == 6
    missing = ("data", "select", asked, "--model_name_or_path", tmp_path / "none", "--output", tmp_path / "h.jsonl")
    assert "Cannot load" in refusal(capsys, main, *missing, "--overwrite") and (tmp_path / "h.jsonl").exists()
