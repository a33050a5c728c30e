"""What must hold for any input. The examples are seeded."""

import json

import plain_recipe
import pytest
import torch
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st
from scripts import Script, answer, call

from reflect_r1.backbones.attention import enable_tree
from reflect_r1.backbones.base import Tokens
from reflect_r1.backbones.loading import load_model
from reflect_r1.backbones.vision import VisionEncoder
from reflect_r1.protocol.answers import ABSTENTION, parse_answer
from reflect_r1.protocol.questions import Question
from reflect_r1.protocol.records import Rollout
from reflect_r1.protocol.rewards import score_rollout
from reflect_r1.protocol.tools import ToolError
from reflect_r1.rollout.loop import roll_out
from reflect_r1.training.advantages import stage_advantages
from reflect_r1.training.tree_pass import plan_passes
from reflect_r1.video.search import read_request, search

settings.register_profile("seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
settings.load_profile("seeded")

PIECES = [
    *(f"<{slash}{tag}>" for tag in ("think", "answer", "tool_call") for slash in ("", "/")),
    *("A", "B", "(c)", "E.", " ", "\n", "Answer:", "not ", "**", "a cup", ABSTENTION, "\u0130", "\u017f", "\u212a"),
]
TEXT = st.lists(st.sampled_from(PIECES) | st.text(max_size=4), max_size=12).map("".join)
NUMBER = st.floats(-2, 8) | st.floats() | st.integers() | st.sampled_from(["1.5s", "0:02", "", None, True, "9" * 400])
VALUE = st.recursive(NUMBER | TEXT, lambda it: st.lists(it, max_size=2) | st.dictionaries(TEXT, it, max_size=2))
NAMES = ["query", "start_time", "end_time", "num_frames"]
CALL = st.dictionaries(st.sampled_from(NAMES) | TEXT, VALUE, max_size=3).map(
    lambda it: f"<think></think><tool_call>{json.dumps({'name': 'seek_video_frames', 'arguments': it})}</tool_call>"
)


@pytest.fixture(scope="module")
def models_to_compare(model_path):
    enable_tree(ours := load_model(model_path))
    return ours, load_model(model_path)


@settings(max_examples=15)
@given(
    rows=st.lists(
        st.lists(st.tuples(st.integers(0, 4), st.booleans()), min_size=1, max_size=7), min_size=1, max_size=5
    ),
    budget=st.sampled_from([1, 25, 1000]),
)
def test_any_tree_equals_its_separate_sequences(models_to_compare, backbone, library, videos, rows, budget):
    (ours, stock), clip = models_to_compare, library.open(videos[0])
    pieces = [[10], [11], [12], backbone.show(clip.frame(0)), backbone.show(clip.frame(1))]
    conversations = []
    for row in rows:
        units, labelled = [9], []
        for piece, has_label in [*row, (0, True)]:
            labelled += [len(units)] * (has_label and piece < 3)
            units += pieces[piece]
        conversations.append(Tokens(tuple(units), tuple(labelled)))

    total = 0
    for tree_pass in plan_passes(conversations, backbone, budget):
        inputs = tree_pass.model_inputs(VisionEncoder(backbone, library.store), ours.device)
        labels = inputs.pop("shift_labels")
        total += ours(**inputs).logits.log_softmax(-1).gather(2, labels[..., None]).square().sum()
    samples = [plain_recipe.make_sample(it, backbone, library.store) for it in conversations]
    expected = sum(plain_recipe.log_probs(stock, sample).square().sum() for sample in samples)
    (total + expected).backward()
    assert total.item() == pytest.approx(expected.item(), rel=1e-5)
    assert plain_recipe.relative_error(*map(plain_recipe.take_gradient, (ours, stock))) < 1e-4


@given(st.data(), st.integers(2, 8), st.integers(0, 2), st.booleans())
def test_advantages_ignore_another_stages_rewards(data, group, stage, scale):
    row = st.lists(st.floats(-100, 100, width=32), min_size=group, max_size=group)
    first, second = (torch.tensor([data.draw(row) for _ in range(3)]) for _ in range(2))
    second[stage] = first[stage]
    advantages = [stage_advantages(it, "stage", scale)[stage] for it in (first, second)]
    assert torch.equal(*advantages) and advantages[0].isfinite().all()


@given(TEXT | CALL | TEXT.map(answer))
@example(call(query=json.loads("[" * 300 + "]" * 300)))  # deeper than a record can be saved
@example(call(query="a", start_time="\u00b2"))
@example(call(query="a", start_time="1" * 300_000 + "x"))  # a careless pattern would take half an hour
@example(call(query="\x00", end_time="9" * 400))
def test_any_output_parses_or_fails_cleanly(protocol, library, questions, text):
    script = Script({stage: [text] * 10 for stage in protocol.stages})
    (rollout,) = roll_out(questions[:1], protocol, script, library)
    score_rollout(rollout, protocol)
    assert rollout.error is None and all(-1 <= it.reward <= 2.2 for it in rollout.stages.values())
    assert rollout.answer in (None, ABSTENTION, "A", "B", "C")
    assert Rollout.from_json(rollout.to_json()) == rollout


@given(TEXT, st.lists(TEXT.map(str.strip).filter(bool), min_size=2, max_size=4))
def test_any_response_is_one_option_or_none_and_a_letter_is_always_itself(response, options):
    question = Question("q", "a.mp4", "Why?", tuple(options), "A")
    assert parse_answer(response, question) in (None, ABSTENTION, *question.choices)
    assert parse_answer("B", question) == "B"


@given(st.fixed_dictionaries({"query": st.text(max_size=5), **dict.fromkeys(NAMES[1:], NUMBER)}))
@example({"query": "a", "start_time": 1.1, "end_time": 1.2, "num_frames": 2})
def test_search_results_lie_in_the_window_distinct_and_in_order(library, videos, arguments):
    clip = library.open(videos[0])
    try:
        times = [frame.time for frame, _ in search(clip, read_request(clip, arguments))]
    except ToolError:
        return
    spelled = {"1.5s": 1.5, "0:02": 2}
    start, end = (spelled.get(arguments[name], arguments[name]) for name in NAMES[1:3])
    start, end = start or 0, clip.duration if end in ("", None) else end
    assert times == sorted(set(times)) and 1 <= len(times) <= library.settings.max_frames
    if any(start <= time <= end for time in clip.times):
        assert start <= times[0] and times[-1] <= end
    else:  # the window lies between two candidates
        assert len(times) == 1 and start - 0.5 <= times[0] <= end + 0.5
