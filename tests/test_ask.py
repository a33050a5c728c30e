"""`ask`, constrained decoding and early exit."""

import io
import json
import shutil

import pytest
import torch
from scripts import Script, answer, call, call_with, noise_video, refusal, row_of, write_lines
from servers import completion, serving

from reflect_r1 import Reflector, load_protocol, load_rollouts
from reflect_r1.backbones.loading import load_backbone
from reflect_r1.cli.main import main
from reflect_r1.demo.model import word_tokenizer
from reflect_r1.errors import UserError
from reflect_r1.protocol import grammar
from reflect_r1.protocol.grammar import next_turn_grammar
from reflect_r1.protocol.records import Rollout, StageRecord, Turn
from reflect_r1.rollout.constraint import Constraint
from reflect_r1.rollout.engine import Sampling
from reflect_r1.rollout.loop import Aids, run_stages

OPTIONS = ("--option", "a cup", "--option", "a pen")


@pytest.fixture(scope="module")
def brief(protocol_file):
    return protocol_file(
        rewards={"max_thought": 6}, stages={name: {"max_turns": 2} for name in ("intuition", "arbitration")}
    )


@pytest.fixture(autouse=True)
def short_texts(monkeypatch):
    """A random model writes until it is stopped."""
    monkeypatch.setattr(grammar, "_TEXT", 30)
    monkeypatch.setitem(grammar._BOUNDS["string"], "maxLength", 8)


def says(first, second, last="B"):
    return {
        "intuition": [call(query="a"), answer(first, "I \x1b[2Jsee")],
        "verification": [answer(second)],
        "arbitration": [call(query="b"), answer(last)],
    }


@pytest.mark.parametrize("options", [("a cup", "a pen"), ()])
def test_a_random_model_keeps_the_grammar_in_every_stage(model_path, brief, videos, options):
    reflector = Reflector.from_pretrained(model_path, brief, Sampling(temperature=1.0))
    rollout = reflector.ask(videos[0], "What falls?", options)
    assert rollout.constrained and [it.ending for it in rollout.stages.values()] == ["answered"] * 3
    assert [[it.name for it in record.searches] for record in rollout.stages.values()] == [
        ["seek_video_frames"],
        [],
        ["seek_video_frames"],
    ]
    assert not options or {it.answer for it in rollout.stages.values()} <= {"A", "B", "I don't know"}
    free = reflector.ask(videos[0], "What falls?", options, constrain=False)
    assert not free.constrained and not any(it.ending == "answered" for it in free.stages.values())


@pytest.mark.parametrize(
    ("stage", "turns", "text", "allowed"),
    [
        ("intuition", 0, call(query="a 'b'", start_time=1.5, num_frames=2), True),
        ("intuition", 0, answer("A"), False),
        ("intuition", 0, call(query=""), False),
        ("intuition", 0, call(query="a", zoom=2), False),
        ("intuition", 1, " <think>a\nb</think>\n<answer>C</answer>", True),
        ("intuition", 1, call(query="a"), False),
        ("intuition", 1, answer("D"), False),
        ("intuition", 1, answer("I don't know"), False),
        ("verification", 0, answer("I don't know"), True),
        ("verification", 0, answer("A", "far too long"), False),
    ],
)
def test_what_the_grammar_allows_with_tags_that_are_tokens(stage, turns, text, allowed, qwen_path, brief, questions):
    backbone = load_backbone(qwen_path)
    backbone.tokenizer.add_tokens(["<tool_call>", "</tool_call>"])  # as in Qwen's own vocabulary
    rollout = Rollout(questions[0], stages={stage: StageRecord([Turn("")] * turns)})
    matcher = Constraint(backbone).start(next_turn_grammar(load_protocol(brief), rollout, stage))
    tokens = list(backbone.reply_tokens(text))
    assert (matcher.validate_tokens(tokens) == len(tokens)) == allowed


@pytest.mark.parametrize(
    ("options", "in_words"),
    [(('a "cup" \\ 杯', "/pen/ 😀\nb"), True), (("B", "A"), False), (("<answer>", "x"), False), (("x", "x"), False)],
)
def test_light_answers_in_words_where_those_are_plain(options, in_words, qwen_path, protocol_file, videos):
    reflector = Reflector.from_pretrained(qwen_path, protocol_file("light", rewards={"max_thought": 3}))
    record = reflector.ask(videos[0], "What?", options).final
    assert record.answer in ("A", "B") and record.turns[-1].parsed.thought.startswith("The frames show")
    assert record.response.casefold().endswith(
        options["AB".index(record.answer)] if in_words else record.answer.lower()
    )


def test_a_model_that_wants_to_stop_closes_its_thought(qwen_path, brief, questions):
    backbone, rollout = load_backbone(qwen_path), Rollout(questions[0], stages={"verification": StageRecord()})
    constraint, logits = Constraint(backbone), torch.zeros(1, len(backbone.tokenizer))
    matcher = constraint.start(next_turn_grammar(load_protocol(brief), rollout, "verification"))
    assert matcher.consume_tokens(list(backbone.encode_text("<think>so")))
    logits[0, backbone.end_token] = 5
    constraint.apply(logits, [matcher])
    assert logits.argmax() == backbone.encode_text("</think>")[0]


def test_a_tokenizer_of_whole_words_is_left_free(qwen_path, protocol, library, questions):
    backbone = load_backbone(qwen_path)
    backbone.tokenizer = word_tokenizer(["a b"])
    assert Constraint(backbone).vocabulary is None
    with pytest.raises(UserError, match="byte-level"):
        run_stages(questions, protocol, Script({}), library, aids=Aids(constrain=True))


def test_a_second_question_reuses_the_prefill_but_never_of_a_changed_video(model_path, brief, videos, tmp_path):
    video = shutil.copy(videos[0], tmp_path / "a.mp4")

    def ask(reflector, question):
        lengths = []
        hook = reflector.engine.model.get_input_embeddings().register_forward_hook(
            lambda module, args, out: lengths.append(args[0].numel())
        )
        rollout = reflector.ask(video, question, constrain=False)
        hook.remove()
        return lengths[0], rollout

    used, fresh = (Reflector.from_pretrained(model_path, brief) for _ in range(2))
    ask(used, "What falls?")
    (again, reused), (whole, anew) = ask(used, "Why?"), ask(fresh, "Why?")
    assert reused == anew and again < 50 < whole / 10  # only the question, and the words after it
    noise_video(video, seed=5)
    assert ask(used, "Why?")[0] == whole


@pytest.mark.parametrize("name", ["paper", "released", "light"])
def test_no_built_in_prompt_has_the_question_before_the_overview(name):
    prompt = load_protocol(name).prompts.stages["intuition"]
    before = f"{prompt.system}{prompt.user}".partition("{overview}")[0]
    assert "{question}" not in before and "{options}" not in before


def test_the_command_shows_stages_as_they_finish(speaking, videos, tmp_path, capsys):
    printed = {}

    def turns(rollout):
        printed.setdefault(list(rollout.stages)[-1], capsys.readouterr().out)
        return says("A", "I don't know")

    (tmp_path / "s.srt").write_text("1\n00:00:00,000 --> 00:00:06,000\nHello\n")
    flags, script = speaking(turns)
    command = ("ask", videos[0], "What falls?", *OPTIONS, *flags, "--subtitles", tmp_path / "s.srt")
    call_with(main, *command, "--html", tmp_path / "a.html")
    assert printed["verification"].startswith('intuition\n  look\n  > seek_video_frames(query="a"): ')
    assert printed["verification"].endswith("I \ufffd[2Jsee\n  = A. a cup\n")
    assert "Answer: B. a pen\nEvidence: " in (last := capsys.readouterr().out) and "(not constrained)" in last
    assert "Hello" in str(script.requests[0].messages) and "data:image/jpeg" in (tmp_path / "a.html").read_text()
    assert "--overwrite" in refusal(capsys, main, *command, "--html", tmp_path / "a.html")


@pytest.mark.parametrize(
    ("first", "second", "exits"),
    [("A", "a cup", True), ("A", "B", False), ("I don't know",) * 2 + (False,), ("?", "?", False)],
)
def test_early_exit_needs_two_equal_answers(first, second, exits, speaking, videos, capsys, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO("What falls?\n\nWhat rises?\n"))
    call_with(main, "ask", videos[0], *OPTIONS, *speaking(says(first, second))[0], "--early_exit", "--json")
    rollouts = list(map(Rollout.from_json, capsys.readouterr().out.splitlines()))
    assert [(it.early_exit, len(it.stages), it.answer) for it in rollouts] == [
        (True, 2, "A") if exits else (False, 3, "B")
    ] * 2


def test_evaluation_reports_early_exit(tmp_path, questions, protocol_file, evaluated, capsys):
    # Agrees and is right, then broken; agrees and is wrong, then fixed; twice disagrees, and ends right.
    replies = {"0": "AAB", "1": "BBA", "2": "BAA", "3": "ABA", "4": "AAA"}
    rows = [row_of(questions[0]) | {"id": id, "question": f"Q{id}?"} for id in replies]

    def respond(handler, content):
        stage = 2 if b"first answer" in content else 0 if b"<tools>" in content else 1
        return completion(answer(next(it[stage] for id, it in replies.items() if f"Q{id}?".encode() in content)))

    with serving(respond) as address:
        model = ("--base_url", address, "--model_name_or_path", "m", "--protocol", protocol_file())
        metrics = evaluated("--data", write_lines(tmp_path / "q.jsonl", rows), *model)
    early = metrics["early_exit"]
    assert (early["exit_rate"], early["accuracy"], early["delta_accuracy"]) == (60, 80, 0)
    assert (
        metrics["early_exit_cost"] == {"tokens_read": 240, "tokens_written": 24}
        and metrics["cost"]["tokens_read"] == 300
    )
    assert "If it stopped" in capsys.readouterr().out and metrics["run"]["constrained"] is False


def test_evaluation_constrains_on_request_and_says_so(qwen_path, brief, questions, tmp_path, evaluated):
    data = write_lines(tmp_path / "q.jsonl", map(row_of, questions))
    flags = ("--data", data, "--model_name_or_path", qwen_path, "--protocol", brief)
    free, held = evaluated(*flags, name="free"), evaluated(*flags, "--constrain", name="held")
    assert (free["unparsed"], held["unparsed"], held["run"]["constrained"]) == (2, 0, True)
    assert "constrained" in held["run"]["label"] and all(it.constrained for it in load_rollouts(tmp_path / "held"))


def test_a_served_model_is_told_once_to_search(videos, protocol_file, capsys):
    with serving(lambda *_: completion(answer("A"))) as address:
        command = ("ask", videos[0], "What?", *OPTIONS, "--base_url", address, "--model_name_or_path", "m")
        call_with(main, *command, "--protocol", protocol_file(), "--json")
        stages = json.loads(capsys.readouterr().out)["stages"]
        assert "runs here" in refusal(capsys, main, *command, "--constrain")
    assert [len(it["turns"]) for it in stages.values()] == [2, 1, 2] and stages["arbitration"]["answer"] == "A"
    assert "Search the video first" in stages["intuition"]["turns"][0]["search"]["error"]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (("gone.mp4", "What?"), "gone.mp4"),
        ((None, " "), "`question` is missing"),
        ((None, "What?", "--option", "x"), "2 to 26"),
        ((None, "What?", "--subtitles", "gone.srt"), "gone.srt"),
        ((None, "What?", "--base_url", "http://127.0.0.1:1"), "needs --model_name_or_path"),
    ],
)
def test_mistakes_are_named_before_a_model_is_fetched(words, cause, videos, capsys):
    message = refusal(capsys, main, "ask", words[0] or videos[0], *words[1:])
    assert cause in message and "Using" not in message


@pytest.mark.slow
def test_the_default_model_answers_about_real_footage(clips, capsys, monkeypatch):
    monkeypatch.undo()
    call_with(
        main, "ask", clips / "frog.webm", "What animal is the toy?", "--option", "a dog", "--option", "a frog", "--json"
    )
    printed = capsys.readouterr()
    rollout = Rollout.from_json(printed.out)
    assert "not trained for reflection" in printed.err and rollout.constrained
    assert [it.ending for it in rollout.stages.values()] == ["answered"] * 3
