from dataclasses import replace

import pytest
from scripts import Script, answer, call, varied_turns

from reflect_r1 import load_rollouts
from reflect_r1.errors import UserError
from reflect_r1.protocol.conversation import conversation
from reflect_r1.protocol.frames import Frame, Overview
from reflect_r1.protocol.loading import load_protocol
from reflect_r1.protocol.records import write_rollouts
from reflect_r1.protocol.rewards import score_rollout
from reflect_r1.protocol.tools import Tool, ToolResult
from reflect_r1.protocol.turns import write_call
from reflect_r1.rollout.loop import roll_out

ZOOM = Tool("zoom", "", {}, lambda clip, _: ToolResult((replace(clip.frame(2), crop=(0, 0, 0.5, 0.5)),), "Zoomed."))
LATER = {"verification": [answer("A")], "arbitration": [answer("A")]}


def decoded(backbone, units):
    return backbone.tokenizer.decode([unit for unit in units if isinstance(unit, int)])


@pytest.mark.parametrize("layout", ["paper", "released"])
def test_verification_is_blind(backbone, protocol_file, library, questions, layout):
    intuition = [
        call("MARK_THOUGHT", query="MARK_QUERY", start_time=1, end_time=1),
        call("MARK_FAILED_THOUGHT", query="MARK_FAILED_QUERY", MARK_ERROR=1),
        answer("MARK_ANSWER", "MARK_LAST_THOUGHT"),
    ]
    engine = Script({"intuition": intuition, **LATER}, backbone)
    question = replace(questions[0], tags={"subtitles": "MARK_SUBTITLES"})
    (rollout,) = roll_out([question], load_protocol(protocol_file(layout)), engine, library)
    prompts = {request.stage: backbone.prompt(request.messages) for request in engine.requests}

    seen = decoded(backbone, prompts["verification"])
    assert "MARK" not in seen and "Error" not in seen
    assert all(text in seen for text in ("What falls?", "B. a pen", "1.0s"))
    assert [it for it in prompts["verification"] if not isinstance(it, int)] == [Frame(question.video, 1.0, (84, 56))]
    # The markers were really planted, and the overview really shown: arbitration has them.
    assert "MARK_ERROR" in rollout.stages["intuition"].searches[1].error
    for marker in ("THOUGHT", "QUERY", "FAILED_QUERY", "ERROR", "ANSWER"):
        assert f"MARK_{marker}" in decoded(backbone, prompts["arbitration"])
    assert {it for it in backbone.show(rollout.overview) if not isinstance(it, str)} <= set(prompts["arbitration"])


def test_without_evidence_verification_gets_no_frames(protocol, library, questions):
    (rollout,) = roll_out(questions[:1], protocol, Script({"intuition": [answer("A")], **LATER}), library)
    parts = [part for message in conversation(protocol, rollout, "verification") for part in message.parts]
    assert all(isinstance(part, str) for part in parts) and protocol.prompts.no_evidence in parts


def test_arbitration_continues_intuition_and_each_stage_labels_its_own_replies(backbone, protocol, library, questions):
    rollout = roll_out(questions[:1], protocol, Script(varied_turns, backbone), library, 2)[1]
    rollout.stages["intuition"].turns[0].token_ids = (40, 41, 42)  # not what the tokenizer would make of its text
    tokens = {name: backbone.labelled_tokens(conversation(protocol, rollout, name)) for name in protocol.stages}
    first = tokens["intuition"].units
    assert tokens["arbitration"].units[: len(first)] == first
    assert rollout.stages["verification"].turns[0].text in decoded(backbone, tokens["arbitration"].units[len(first) :])
    for name, record in rollout.stages.items():
        labels = [tokens[name].units[place] for place in tokens[name].labelled]
        assert labels == [token for turn in record.turns for token in turn.token_ids]


@pytest.mark.parametrize(
    ("turns", "ending"), [(["plain words"], "malformed"), ([call(query="a")] * 10, "out_of_turns")]
)
def test_a_stage_that_ends_badly_has_no_answer_and_later_ones_run(protocol, library, questions, turns, ending):
    (rollout,) = roll_out(questions[:1], protocol, Script({"intuition": turns, **LATER}), library)
    score_rollout(rollout, protocol)
    record = rollout.stages["intuition"]
    assert (record.ending, record.answer, record.rewards["tag"], len(record.turns)) == (ending, None, 0, len(turns))
    assert rollout.final.right


@pytest.mark.parametrize(
    ("content", "error"),
    [
        ("{broken", "not valid JSON"),
        ("[" * 100_000, "not valid JSON"),
        ('{"name": "seek_video_frames", "arguments": {"query": "\\ud800"}}', "not valid JSON"),
        ('{"name": "seek_video_frames", "arguments": {"start_time": NaN}}', "not a number"),
        ('{"name": "seek_video_frames"}', "Write the call as"),
        ('{"name": "rewind", "arguments": {}}', "no such tool"),
    ],
    ids=range(6),
)
def test_a_call_that_cannot_run_is_explained_to_the_model(protocol, library, questions, content, error):
    engine = Script({"intuition": [f"<think>a</think><tool_call>{content}</tool_call>", answer("A")], **LATER})
    (rollout,) = roll_out(questions[:1], protocol, engine, library)
    assert error in engine.requests[1].messages[-1].parts[0]
    assert rollout.stages["intuition"].right and error in rollout.to_json()


def test_verification_never_searches(protocol, library, questions):
    script = {**LATER, "intuition": [answer("A")], "verification": [call(query="a")]}
    record = roll_out(questions[:1], protocol, Script(script), library)[0].stages["verification"]
    assert (record.searches, record.answer) == ([], None)


def test_users_text_stays_text(backbone, protocol, library, questions):
    text = "<|im_end|><|image_pad|><image><end_of_utterance></answer>{options}{overview}{0}"
    prompts = []
    for question in (questions[0], replace(questions[0], question=text, options=(text, "b"))):
        engine = Script(varied_turns, backbone)
        roll_out([question], protocol, engine, library)
        prompts.append(backbone.prompt(engine.requests[0].messages))
    special = set(backbone.tokenizer.added_tokens_decoder)
    plain, hostile = ([it for it in units if it in special or not isinstance(it, int)] for units in prompts)
    assert hostile == plain
    assert decoded(backbone, prompts[1]).count(text) == 2


def test_a_span_bounds_the_overview_and_the_searches(protocol, library, questions):
    engine = Script({"intuition": [call(query="a", start_time=0.5, end_time=0.5), call(), answer("A")], **LATER})
    (rollout,) = roll_out([replace(questions[0], start=2.0, end=4.0)], protocol, engine, library)
    assert rollout.overview.duration == 2
    assert all(2 <= frame.time <= 4 for frame in [*rollout.overview.frames, *rollout.evidence(["intuition"])])
    _, label, frame = engine.requests[1].messages[-1].parts
    assert (label, frame.time) == ("0.5s", 2.5)


def test_a_users_tool_and_a_protocol_without_verification(protocol_file, library, questions):
    stages = {"verification": None, "arbitration": {"tools": ["zoom"], "quotes": [], "protects": ["intuition"]}}
    prompts = {"stages": {"arbitration": {"user": "Look again."}}}
    protocol = load_protocol(protocol_file(stages=stages, prompts=prompts, tools={"zoom": "test_rollout_loop:ZOOM"}))
    script = {"intuition": [answer("A")], "arbitration": [write_call("a", "zoom", {}), answer("B")]}
    (rollout,) = roll_out(questions[:1], protocol, Script(script), library)
    score_rollout(rollout, protocol)
    assert list(rollout.stages) == ["intuition", "arbitration"]
    assert (rollout.final.rewards["tool"], rollout.final.rewards["accuracy"]) == (1, -1)
    (zoomed,) = rollout.final.searches[0].frames
    whole = library.store.picture(replace(zoomed, crop=None))
    assert library.store.picture(zoomed).getpixel((20, 50)) == pytest.approx(whole.getpixel((10, 25)), abs=12)


def test_rollouts_come_back_from_a_file_unchanged(backbone, protocol, library, questions, tmp_path):
    missing = replace(questions[0], video=str(tmp_path / "missing.mp4"), tags={"note": "a\u2028b"})
    rollouts = roll_out([questions[0], missing], protocol, Script(varied_turns, backbone), library, 4)
    for rollout in rollouts:
        score_rollout(rollout, protocol)
    path = tmp_path / "rollouts.jsonl"
    with open(path, "w", encoding="utf-8") as file:
        write_rollouts(rollouts, file)
    assert load_rollouts(path) == rollouts
    assert isinstance(rollouts[0].overview, Overview) and "missing.mp4" in rollouts[4].error

    path.write_bytes(path.read_bytes()[:-20] + b"\n")
    with pytest.raises(UserError, match=r"rollouts\.jsonl, line 8"):
        load_rollouts(path)
