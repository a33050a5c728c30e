"""`reflect-r1 data splice`, and the scores of questions with labelled evidence."""

import numpy as np
import pytest
from PIL import Image
from scripts import answer, call, refusal, reported, row_of, write_lines

from reflect_r1.cli.main import main
from reflect_r1.protocol.stages import SearchSettings
from reflect_r1.readers.questions import read_questions
from reflect_r1.video.store import FrameStore
from reflect_r1.video.writing import write_video

SIZES = [(64, 36), (48, 48), (36, 64)]


@pytest.fixture
def labels(tmp_path):
    """Three clips of 6 seconds. A frame's red says which clip it is from, and its green which frame it is."""
    for clip, size in enumerate(SIZES):
        write_video(tmp_path / f"{clip}.mp4", [Image.new("RGB", size, (100 * clip, 20 * it, 0)) for it in range(12)])
    rows = [
        {"id": f"q{it}", "video": f"{it}.mp4", "question": f"What is {it}?", "options": list("wxyz"), "answer": "B"}
        for it in range(3)
    ]

    def write(*changes):
        return write_lines(tmp_path / "labels.jsonl", [row | it for row, it in zip(rows, changes, strict=False)])

    return write


@pytest.fixture
def splice(tmp_path, capsys):
    def run(data, *flags, name="out"):
        report = reported(capsys, "splice", data, "--seconds", 10, "--output_dir", tmp_path / name, *flags)
        questions = read_questions(tmp_path / name / "questions.jsonl")
        assert report == {"written": len(questions)}
        return questions

    return run


def origins(question):
    """The clip and frame on screen at each time."""
    video = FrameStore(SearchSettings()).open(question.video)
    middles = [np.asarray(video.picture(it))[180, 320] for it in range(len(video.times))]
    return {time: (round(it[0] / 100), round(it[1] / 20)) for time, it in zip(video.times, middles, strict=True)}


def test_the_answer_is_on_screen_in_the_evidence_and_nowhere_else(labels, splice):
    questions = splice(labels({"evidence": [[2, 3]]}, {"start": 4, "kind": "k"}, {"evidence": [[1, 1]]}), "--copies", 3)
    wanted = {"q0": (0, [4, 5, 6]), "q1": (1, [8, 9, 10, 11]), "q2": (2, [2])}
    for question in questions:
        clip, frames = wanted[question.tags["spliced_question"]]
        shown, ((start, end),) = origins(question), question.evidence_spans
        assert len(shown) == 20 and (question.start, question.end) == (0, None)
        assert [it for time, it in shown.items() if start <= time <= end] == [(clip, it) for it in frames]
        assert sum(it[0] == clip for it in shown.values()) == len(frames)
        assert question.footage == f"{clip}.mp4"
    assert len({it.id for it in questions}) == 9 and len({it.evidence_spans[0] for it in questions}) > 4
    assert questions[1].tags["kind"] == "k" and {it.options for it in questions} == {tuple("wxyz")}


def test_a_frame_is_the_same_in_every_video_and_so_is_a_second_run(labels, splice):
    flags = (labels({}, {}), "--copies", 3, "--shown_seconds", 2)
    first, second = splice(*flags), splice(*flags, name="again")
    store = FrameStore(SearchSettings())
    digests = [[store.open(it.video).digests for it in run] for run in (first, second)]
    assert digests[0] == digests[1] and len({it for video in digests[0] for it in video}) <= 24
    assert {end - start for it in first for start, end in it.evidence_spans} == {1.75}


def test_shuffled_options_keep_their_answer(labels, splice):
    questions = splice(labels({}, {}), "--copies", 4, "--shuffle_options")
    assert {it.choices[it.answer] for it in questions} == {"x"} and len({it.answer for it in questions}) > 1


def test_a_clip_that_is_asked_the_same_is_no_filler(labels, splice):
    first, *_ = splice(labels({}, {"question": "what is 0?", "answer": "A"}, {}))
    assert {clip for clip, _ in origins(first).values()} == {0, 2}


def test_filler_can_come_from_a_folder(labels, splice, tmp_path):
    (tmp_path / "more").mkdir()
    (tmp_path / "2.mp4").rename(tmp_path / "more" / "2.mp4")
    first, _ = splice(labels({}, {}), "--filler", tmp_path / "more")
    assert {clip for clip, _ in origins(first).values()} == {0, 2}


@pytest.mark.parametrize(
    ("changes", "flags", "message"),
    [
        ([{}], (), "Question q0: every clip is asked this"),
        ([{}, {"video": "gone.mp4"}], (), "Question q1: "),
        ([{}, {"evidence": [[50, 60]]}], (), "there is nothing at 50 s"),
        ([{}, {"evidence": [[3, 2]]}], (), "Question q1: "),
        ([{}, {"evidence": "soon"}], (), "labels.jsonl: Question q1: `evidence` must be"),
        ([{}, {"subtitles": "a.srt"}], (), "Question q1: has subtitles"),
        ([{}, {}], ("--seconds", 6), "Question q0: its evidence lasts 6 s"),
    ],
)
def test_bad_labels_are_named_and_cost_no_earlier_output(labels, splice, changes, flags, message, tmp_path, capsys):
    earlier = splice(labels({}, {}))
    command = ("data", "splice", labels(*changes), *flags, "--output_dir", tmp_path / "out", "--overwrite")
    error = refusal(capsys, main, *command)
    assert message in error and "labels.jsonl" in error
    assert read_questions(tmp_path / "out" / "questions.jsonl") == earlier and origins(earlier[0])


def test_nothing_is_replaced_unasked_and_spliced_videos_are_not_split(labels, splice, tmp_path, capsys):
    data, output = labels({}, {}, {}), tmp_path / "out"
    splice(data, "--copies", 2)
    assert "--overwrite" in refusal(capsys, main, "data", "splice", data, "--output_dir", output)
    again = ("data", "splice", output / "questions.jsonl", "--output_dir", output, "--overwrite")
    assert "is read by this command" in refusal(capsys, main, *again)
    split = ("data", "split", output / "questions.jsonl", "--output_dir", tmp_path / "parts")
    assert "Split the clips, then splice" in refusal(capsys, main, *split)
    assert len(splice(data, "--overwrite")) == len(list((output / "videos").iterdir())) == 3


def test_a_check_for_shared_videos_refuses_spliced_ones_on_either_side(labels, splice, tmp_path, capsys):
    clips, spliced = labels({}, {}, {}), tmp_path / "out" / "questions.jsonl"
    splice(clips)
    for data, against in ((spliced, clips), (clips, spliced)):
        assert "Compare the clips" in refusal(capsys, main, "data", "check", data, "--against", against)
    main(["data", "check", str(spliced)])


def test_intervals_count_clips_and_not_their_copies(labels, splice, evaluated, tmp_path):
    questions = splice(labels({}, {}, {}), "--copies", 2)
    predictions = write_lines(tmp_path / "said.jsonl", [{"id": it.id, "response": "B"} for it in questions])
    metrics = evaluated("--data", tmp_path / "out" / "questions.jsonl", "--predictions", predictions, name="scores")
    assert (metrics["questions"], metrics["videos"]) == (6, 3)


def test_recall_counts_a_stages_own_frames_and_those_it_continues(speaking, evaluated, questions, tmp_path, capsys):
    def at(time):
        return call(query="a", start_time=time, end_time=time)

    flags, _ = speaking({"intuition": [at(1), answer("A")], "verification": ["?"], "arbitration": [at(4), answer("A")]})
    spans = ([[1, 1]], [[3.5, 4.5]], [[5, 6]], [[0, 0.5], [5, 6]], None)
    rows = [row_of(questions[place % 2]) | {"id": str(place), "evidence": it} for place, it in enumerate(spans)]
    behaviour = evaluated("--data", write_lines(tmp_path / "q.jsonl", rows), *flags)["behaviour"]
    assert [it.get("recall") for it in behaviour.values()] == [25, None, 50]
    assert [it["well_formed_turns"] for it in behaviour.values()] == [100, 0, 100]
    assert "search recall" in capsys.readouterr().out

    other = write_lines(tmp_path / "other.jsonl", [rows[0], rows[1] | {"evidence": "the cup is seen"}])
    metrics = evaluated("--data", other, *flags, name="other")
    assert metrics["accuracy"] == 100 and "recall" not in metrics["behaviour"]["intuition"]
