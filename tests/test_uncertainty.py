"""Intervals, tests and the counts of what reflection did."""

import numpy as np
import pytest
from pytest import approx
from scripts import write_lines

from reflect_r1.evaluation.uncertainty import interval, mcnemar


def coverage(chances, videos, most_questions=5, tasks=1, trials=1000, by_video=True):
    """How often the interval holds the true mean. `chances` are those of each score; every video has its own."""
    rng, (scores, shares) = np.random.default_rng(0), map(np.array, zip(*chances.items(), strict=True))

    def draw():
        video = np.repeat(np.arange(videos), rng.integers(1, most_questions + 1, videos))
        marks = scores[rng.multinomial(1, rng.dirichlet(2 * shares, videos)[video]).argmax(axis=1)]
        return zip(video.tolist() if by_video else range(len(video)), marks.tolist(), strict=True)

    bounds = np.array([interval([draw() for _ in range(tasks)], min(scores), resamples=500) for _ in range(trials)])
    truth = 100 * scores @ shares
    return 100 * np.mean((bounds[:, 0] <= truth) & (truth <= bounds[:, 1]))


ACCURACY, CHANGE = {1: 0.6, 0: 0.4}, {1: 0.08, -1: 0.05, 0: 0.87}


@pytest.mark.parametrize(
    ("chances", "videos", "tasks"), [(ACCURACY, 100, 1), (CHANGE, 100, 1), (ACCURACY, 12, 1), (ACCURACY, 20, 3)]
)
def test_intervals_cover_about_95_percent(chances, videos, tasks):
    assert 92.5 <= coverage(chances, videos, tasks=tasks) <= 97.5


def test_rare_errors_in_few_videos_are_still_covered():
    assert coverage({1: 0.95, 0: 0.05}, 30, trials=500) >= 93


def test_resampling_questions_instead_would_not():
    assert coverage(CHANGE, 100, trials=300, by_video=False) < 90


def test_an_interval_stays_open_when_all_scores_are_equal():
    low, high = interval([[(n, 1) for n in range(60)]])
    assert (low, high) == (approx(95.9, abs=0.5), 100)  # Jeffreys' is 95.9
    low, high = interval([[(n, 0) for n in range(60)]], lowest=-1)
    assert -5 < low < -2 and 2 < high < 5
    assert interval([[("one video", 1), ("one video", 0)]]) is None


@pytest.mark.parametrize(("fixed", "broken", "p"), [(0, 0, 1), (3, 3, 1), (5, 0, 2 / 32), (2, 8, 2 * 56 / 1024)])
def test_mcnemar_on_paper(fixed, broken, p):
    assert mcnemar(fixed, broken) == approx(p)


def test_the_outcomes_of_appendix_f(tmp_path, evaluated):
    """A is right, ? abstains and - has no answer. The last question has no prediction."""
    cases = {
        "AAA": "kept_right",
        "ABB": "right_first_answer_overturned",
        "BAA": "fixed_with_verification",
        "BAB": "right_verification_overruled",
        "B?A": "fixed_after_abstention",
        "BBA": "fixed_by_last_stage_alone",
        "BBB": "shared_error",
        "B?B": "error_repeated",
        "---": "still_wrong",
    }
    row = {"question": "?", "options": ["x", "y"], "answer": "A"}
    data = write_lines(tmp_path / "q.jsonl", [row | {"id": it, "video": f"{it}.mp4"} for it in (*cases, "lost")])
    said = {case: [it.replace("?", "I don't know") for it in case] for case in cases}
    rows = [{"id": id, "response": it[2], "stages": dict(zip("123", it, strict=True))} for id, it in said.items()]
    metrics = evaluated("--data", data, "--predictions", write_lines(tmp_path / "p.jsonl", rows))

    assert metrics["stages"] == {"1": 20, "2": 30, "3": 40}
    assert [metrics[key] for key in ("delta_accuracy", "fixed", "broken", "mcnemar_p")] == approx([20, 3, 1, 10 / 16])
    assert metrics["delta_interval"][0] < 0 < 20 < metrics["delta_interval"][1]
    reflection = metrics["reflection"]
    verdicts = {"A": "right", "B": "wrong", "?": "abstained", "-": "unparsed"}
    assert reflection["outcomes"] == {it: {"/".join(map(verdicts.get, case)): 1} for case, it in cases.items()}
    assert reflection["copied"] == approx({"all": 50, "when_first_wrong": 50, "when_contradicted": 100 / 3})
    second = {"abstention_rate": 20, "accuracy_when_not_abstaining": 300 / 7, "unparsed": 1}
    assert reflection["stages"]["2"] == approx(second)
