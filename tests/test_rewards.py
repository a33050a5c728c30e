"""Turn parsing, Eq. 7, Eq. 8 and Appendix B, against values worked out on paper."""

import pytest
from scripts import Script, answer, call

from reflect_r1.protocol.loading import load_protocol
from reflect_r1.protocol.rewards import score_rollout, thought_length_reward
from reflect_r1.protocol.turns import parse_turn
from reflect_r1.rollout.loop import roll_out

RIGHT, WRONG, ABSTAINS, NOTHING = answer("A"), answer("B"), answer("I don't know"), "<think>hm</think>"


@pytest.fixture
def scored(protocol_file, library, questions):
    def run(*turns, layout="paper", phase="full_chain"):
        protocol = load_protocol(protocol_file(layout))
        script = {name: it if isinstance(it, list) else [it] for name, it in zip(protocol.stages, turns, strict=True)}
        (rollout,) = roll_out(questions[:1], protocol, Script(script), library)
        score_rollout(rollout, protocol, phase)
        return list(rollout.stages.values())

    return run


@pytest.mark.parametrize(
    ("text", "well_formed", "thought"),
    [
        ("<think>a</think><answer>B</answer>", True, "a"),
        (" <think>\na < b\n</think>\n<tool_call>{broken</tool_call>\n", True, "a < b"),
        ("<answer>B</answer>", False, ""),
        ("<think>a</think>", False, "a"),
        ("<think>a<answer>B</answer>", False, None),
        ("<think>a</think><answer>B", False, "a"),
        ("<think>a</think><tool_call>{}</tool_call><answer>B</answer>", False, "a"),
        ("<think>a</think><answer>A</answer><answer>B</answer>", False, "a"),
        ("<think>a</think>so<answer>B</answer>", False, "a"),
        ("<think>a</think><answer>B</answer> or C", False, "a"),
        ("<answer>B</answer><think>a</think>", False, "a"),
    ],
)
def test_turn_grammar(text, well_formed, thought):
    assert (parse_turn(text).well_formed, parse_turn(text).thought) == (well_formed, thought)


@pytest.mark.parametrize(
    ("length", "reward"), [(0, 0), (30, 0.25), (120, 1), (700, 1), (875, 0.75), (1400, 0), (1401, -1), (None, -1)]
)
def test_length_curve(length, reward):
    assert thought_length_reward(None if length is None else "é" * length, 120, 700) == reward


@pytest.mark.parametrize(
    ("turn", "rewards"), [(RIGHT, [1, 1, 1]), (ABSTAINS, [0, 0, 0]), (WRONG, [0, -1, 0]), (NOTHING, [0, -1, 0])]
)
def test_the_binary_reward_and_equation_7(scored, turn, rewards):
    assert [record.rewards["accuracy"] for record in scored(turn, turn, turn)] == rewards


@pytest.mark.parametrize(
    ("first", "second", "third", "reward"),
    [
        (WRONG, WRONG, RIGHT, 1),
        (RIGHT, ABSTAINS, RIGHT, 1),
        (RIGHT, WRONG, WRONG, -1),
        (WRONG, RIGHT, WRONG, -1),
        (RIGHT, RIGHT, ABSTAINS, -1),
        (RIGHT, RIGHT, NOTHING, -1),
        (WRONG, ABSTAINS, WRONG, 0),
    ],
)
def test_equation_8(scored, first, second, third, reward):
    assert scored(first, second, third)[2].rewards["accuracy"] == reward


@pytest.mark.parametrize(("phase", "totals"), [("full_chain", [2.15, 0.525, 0.3]), ("warmup", [2.65, 0.025, -0.2])])
def test_weighted_sums(scored, phase, totals):
    intuition = [call("x" * 60, query="cup"), answer("A", "x" * 120)]  # 1 + 0.5 + 0.2 * 0.75 + w
    verification = answer("B", "x" * 15)  # 1 + 0.2 * 0.125 - w
    arbitration = answer("B", "x" * 1500)  # 1 + 0 - 0.2 - w
    assert [it.reward for it in scored(intuition, verification, arbitration, phase=phase)] == pytest.approx(totals)


@pytest.mark.parametrize(
    ("searches", "reward"),
    [
        ([], 0),
        ([call(query="cup")], 1),
        ([call(query="cup")] * 3, 1),
        ([call(query=" ")], 0),
        ([call(query="cup", start_time=99)], 0),
        ([call(query="cup", start_time=99), call(query="cup")], 1),
    ],
)
def test_tool_reward(scored, searches, reward):
    intuition, verification, _ = scored([*searches, RIGHT], RIGHT, RIGHT)
    assert (intuition.rewards["tool"], intuition.rewards["tag"], intuition.right) == (reward, 1, True)
    assert "tool" not in verification.rewards


def test_the_released_rules(scored):
    assert scored(WRONG, NOTHING, WRONG, layout="released")[1].rewards["accuracy"] == 0
    assert scored(WRONG, RIGHT, WRONG, layout="released")[2].rewards["accuracy"] == -1
    first, second, third = scored(WRONG, RIGHT, WRONG, layout="released", phase="warmup")
    assert third.rewards["accuracy"] == 0
    assert first.reward == second.reward  # format alone
