"""The built-in baselines and controls, and the ablations."""

import json
from dataclasses import replace
from pathlib import Path

import pytest
from pytest import approx
from scripts import Script, answer, call, noise_video, refusal, row_of, varied_turns, write_lines

from reflect_r1 import load_protocol, load_rollouts
from reflect_r1.backbones.loading import resolve_protocol
from reflect_r1.cli import evaluate
from reflect_r1.errors import UserError
from reflect_r1.protocol.frames import Frame, Overview
from reflect_r1.protocol.loading import save_protocol
from reflect_r1.protocol.records import Usage
from reflect_r1.protocol.rewards import score_rollout
from reflect_r1.rollout.batches import roll_out_in_batches
from reflect_r1.rollout.loop import roll_out


@pytest.fixture(scope="module")
def data(tmp_path_factory, questions):
    folder = tmp_path_factory.mktemp("long")
    return write_lines(folder / "q.jsonl", [row_of(questions[0]) | {"video": noise_video(folder / "a.mp4", frames=80)}])


def shown(request, kind):
    return [part for message in request.messages for part in message.parts if isinstance(part, kind)]


@pytest.mark.parametrize(
    ("name", "overview", "found"),
    [("direct", 4, 0), ("uniform_8", 8, 0), ("uniform_32", 32, 0), ("retrieval_8", 0, 8), ("retrieval_32", 0, 32)],
)
def test_what_a_one_stage_baseline_sees(name, overview, found, data, speaking, evaluated, tmp_path):
    model, script = speaking({"answer": ["It is a cup, so A."]}, name)
    metrics = evaluated("--data", data, *model)
    (request,), (rollout,) = script.requests, load_rollouts(tmp_path / "out" / "rollouts.jsonl")

    assert (metrics["accuracy"], metrics["search_rate"]) == (100, 100 * bool(found))
    assert (sum(len(it.times) for it in shown(request, Overview)), len(shown(request, Frame))) == (overview, found)
    assert (metrics["cost"]["overview_frames"], metrics["cost"]["frames_found"]) == (overview, found)
    assert [it.arguments for it in rollout.final.searches] == [{"query": "What falls?"}] * bool(found)
    assert len(json.loads((tmp_path / "out" / "predictions.jsonl").read_text())["keyframes"]) == overview + found


def test_closed_loop_reflection_gets_nothing_new(data, speaking, evaluated):
    model, script = speaking({"answer": ["A"], "reflection": ["I said A, but no. Answer: B"]}, "closed_loop")
    metrics = evaluated("--data", data, *model)
    first, second = script.requests
    assert (metrics["stages"], metrics["broken"]) == ({"answer": 100, "reflection": 0}, 1)
    assert second.messages[0] == first.messages[0] and second.messages[1].parts == ("A",)
    assert shown(second, Frame | Overview) == shown(first, Frame | Overview)


def test_no_video_is_opened_or_shown_and_a_search_is_no_answer(questions, speaking, evaluated, tmp_path):
    data = write_lines(tmp_path / "q.jsonl", [row_of(questions[0]) | {"video": "gone.mp4"}])
    model, script = speaking({"answer": [call(query="Option A")]}, "no_video")
    metrics = evaluated("--data", data, *model)
    assert (metrics["failed"], metrics["unparsed"], shown(script.requests[0], Frame | Overview)) == (0, 1, [])


def test_random_frames_change_the_frames_and_nothing_else(protocol_file, library, questions):
    real, random = (load_protocol([protocol_file(), *it]) for it in ((), ["random_frames"]))
    scripts = Script(varied_turns), Script(varied_turns)
    found = [roll_out(questions, it, script, library) for it, script in zip((real, random), scripts, strict=True)]
    assert scripts[0].requests[0].messages == scripts[1].requests[0].messages
    assert [it.evidence(it.stages) for it in found[0]] != [it.evidence(it.stages) for it in found[1]]


class Voter(Script):
    """Every turn costs 10 tokens. It says B when greedy, and otherwise each of `votes` in turn."""

    def __init__(self, votes, later_turns):
        super().__init__(self.next_turns)
        self.votes, self.later_turns = votes, later_turns

    def next_turns(self, rollout):
        vote = next(self.votes) if self.sampling.temperature else "B"
        last = [call(query="a")] * (self.later_turns - 2) + [answer("C")]
        return {"intuition": [answer(vote)], "verification": [answer("C")], "arbitration": last}

    def generate(self, requests):
        return [replace(reply, usage=Usage(0, 10)) for reply in super().generate(requests)]


@pytest.mark.parametrize(
    ("votes", "winner"), [(["A", "a cup", "C"], "A"), (["A", "A", "B"], "B"), (["?", "?", "A"], "B")]
)
def test_a_vote_spends_what_all_stages_wrote(votes, winner, data, speaking, evaluated, monkeypatch, tmp_path):
    model, _ = speaking({}, "majority_vote")
    monkeypatch.setattr("reflect_r1.rollout.reflector.TransformersEngine", lambda *_: Voter(iter(votes), 3))
    metrics = evaluated("--data", data, *model)
    assert [metrics["cost"][key] for key in ("votes", "tokens_written", "token_budget")] == [4, 40, 40]
    assert metrics["stages"] == {"intuition": 0, "vote": 100 * (winner == "A")}
    assert json.loads((tmp_path / "out" / "predictions.jsonl").read_text())["response"] == winner


def test_part_of_a_vote_is_spent_on_average(protocol_file, library, questions):
    class Costly(Voter):
        def generate(self, requests):
            cost = Usage(0, 40 if requests[0].stage == "intuition" else 5)  # so the budget is 1.25 votes
            return [replace(reply, usage=cost) for reply in super().generate(requests)]

    many = [replace(questions[0], id=str(n)) for n in range(400)]
    protocol = load_protocol([protocol_file(), "majority_vote"])
    (votes,) = roll_out_in_batches(many, protocol, Costly(iter("A" * 400), 2), library, 400)
    assert len(votes) / 400 == approx(1.25, abs=0.06)


def test_a_baseline_keeps_the_checkpoints_budgets(protocol, qwen_path, tmp_path, data, capsys):
    save_protocol(protocol, tmp_path)
    direct = resolve_protocol(str(tmp_path), "direct")
    assert (list(direct.stages), direct.overview, direct.search) == (["answer"], protocol.overview, protocol.search)
    assert resolve_protocol(qwen_path, "direct").overview == load_protocol("paper").overview
    with pytest.raises(UserError, match=r"released\.yaml: cannot follow another protocol"):
        load_protocol(["direct", "released"])
    arguments = ("--data", data, "--model_name_or_path", qwen_path, "--output_dir", tmp_path, "--protocol", "closed")
    assert "The built-in protocols are closed_loop, direct" in refusal(capsys, evaluate.main, *arguments)


@pytest.mark.parametrize("base", ["paper", "released"])
@pytest.mark.parametrize(
    ("name", "rewards"),
    [
        ("joint_end_to_end", [[1, -1, -1], [0, 0, 1]]),
        ("no_advantage_decoupling", [[1, -1, -1], [0, 0, 1]]),
        ("no_verification", [[1, -1], [0, 1]]),
        ("no_abstention_incentive", [[1, 0, -1], [0, 0, 1]]),
        ("no_anti_corruption_penalty", [[1, -1, 0], [0, 0, 1]]),
    ],
)
def test_each_ablations_accuracy_rewards(base, name, rewards, protocol_file, library, questions):
    """Of a rollout that answers A, B, C, and of one that answers B, abstains, and answers A."""
    protocol, script = (
        load_protocol([protocol_file(base), Path("configs/ablations", name, "protocol.yaml")]),
        Script(varied_turns),
    )
    rollouts = roll_out(questions[:1], protocol, script, library, group_size=4)[3::-2]
    for rollout in rollouts:
        score_rollout(rollout, protocol, "warmup")
    assert [[it.rewards["accuracy"] for it in rollout.stages.values()] for rollout in rollouts] == rewards
    told = any("I don" in repr(it.messages) for it in script.requests if it.stage == "verification")
    assert told == (name not in ("no_verification", "no_abstention_incentive")) and protocol.variant == name
    assert load_protocol([protocol_file(base), *[Path("configs/ablations", name, "protocol.yaml")] * 2]) == protocol
