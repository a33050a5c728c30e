"""The study's verdicts, its published figures, and a short run of all of it."""

import shutil
import sys
from pathlib import Path

import pytest
import yaml
from launching import attempt, run
from scipy import stats
from scripts import refusal, weights, write_lines

from reflect_r1 import load_protocol, load_rollouts
from reflect_r1.evaluation.tables import Number, markdown
from reflect_r1.files import read_json
from reflect_r1.readers.questions import read_questions
from reflect_r1.resumable import locked
from study import steps
from study.__main__ import main
from study.claims import Claim, over_seeds
from study.curves import mean_log
from study.footage import footage_table
from study.measures import headline_rows
from study.plan import read_plan
from study.report import study_tables

PLAN, RESULTS = Path("configs/study/study.yaml"), Path("benchmarks/results")


def rows_of(**variants):
    return [
        {"variant": name, "seed": seed, "decoding": "greedy", "arbitration": value}
        for name, by_seed in variants.items()
        for seed, value in by_seed.items()
    ]


def test_a_difference_is_paired_by_seed():
    full, sft = {3: 93, 1: 52, 2: 71, 4: 80}, {1: 50, 2: 70, 3: 90}
    estimate = Claim("", "arbitration", "full", "sft").estimate(rows_of(full=full, sft=sft), "greedy")
    expected = stats.ttest_rel([52, 71, 93], [50, 70, 90]).confidence_interval()
    assert estimate.value == 2 and estimate.interval == pytest.approx(tuple(expected))
    assert Claim("", "arbitration", "full", "sft").estimate(rows_of(full=full), "greedy") is None
    assert over_seeds([4.0]) == Number(4.0)


@pytest.mark.parametrize(
    ("interval", "above", "below"),
    [
        ((3, 9), "supported", "contradicted"),
        ((-9, 1), "contradicted", "supported"),
        ((1, 9), "not supported", "not supported"),
        ((2, 2), "not supported", "not supported"),
        (None, "too few seeds", "too few seeds"),
    ],
)
def test_a_verdict_needs_the_whole_interval_on_one_side(interval, above, below):
    claims = [Claim("", "delta", "full", bound=2, below=it) for it in (False, True)]
    assert [it.verdict(Number(0, interval)) for it in claims] == [above, below]


def test_sft_teaches_every_prompt_that_a_variant_or_control_uses():
    plan, taught = read_plan(PLAN), load_protocol("configs/study/sft_protocol.yaml")
    known = {(stage.continues, stage.tools, taught.prompts.stages[name].user) for name, stage in taught.stages.items()}
    for it in (*plan.variants.values(), *plan.controls.values()):
        protocol = load_protocol(["configs/demo/protocol.yaml", *it.layers])
        for name, stage in protocol.stages.items():
            assert (stage.continues, stage.tools, protocol.prompts.stages[name].user) in known


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"controls": {"blind": {"model": "ful", "layers": []}}}, "controls.blind runs 'ful'"),
        ({"variants": {"full": {}, "sft": {}}}, "two runs are called 'sft'"),
        ({"steps": {"sft": 1}}, "steps"),
        ({"variants": {"full": {"layers": ["absent.yaml"]}}}, "full: absent.yaml"),
    ],
)
def test_a_bad_plan_is_refused_before_anything_runs(change, message, tmp_path, capsys):
    (tmp_path / "plan.yaml").write_text(yaml.safe_dump(yaml.safe_load(PLAN.read_text()) | change))
    error = refusal(capsys, main, "world", "--plan", tmp_path / "plan.yaml", "--output_dir", tmp_path / "out")
    assert "plan.yaml" in error and message in error and not (tmp_path / "out").exists()


def test_a_folder_is_written_by_one_study_at_a_time(tmp_path, capsys):
    with locked(tmp_path / "seed3", "study"):
        assert "seed3: another study" in refusal(capsys, main, "world", "--seeds", 3, "--output_dir", tmp_path)
        assert "seed3: another study" in refusal(capsys, main, "footage", tmp_path, "--output_dir", tmp_path / "seed3")


def test_a_step_is_not_reused_once_what_its_protocol_extends_has_changed(tmp_path, monkeypatch):
    monkeypatch.setattr(steps, "step", lambda folder, name, settings, *work: recorded.append(settings))
    (tmp_path / "own.yaml").write_text("extends: base.yaml")
    recorded = []
    for tokens in (20, 20, 30):
        (tmp_path / "base.yaml").write_text(f"{{extends: paper, max_turn_tokens: {tokens}}}")
        steps.command(tmp_path, "test", "evaluate", "--protocol", tmp_path / "own.yaml", "random_frames", "--seed", 1)
    assert recorded[0] == recorded[1] != recorded[2]


def test_the_manual_shows_what_the_published_figures_give():
    rows, headline, footage = (read_json(RESULTS / f"{it}.json") for it in ("study_details", "study", "footage"))
    assert headline == headline_rows(rows) and {it["seed"] for it in rows} == set(read_plan(PLAN).seeds)
    for table in (*study_tables(rows), footage_table(footage)):
        assert markdown([table]) in Path("docs/results.md").read_text()


def test_no_clip_is_both_trained_and_tested_on(videos, tmp_path, capsys):
    labels = {it.stem: {Path(q.video).name for q in read_questions(it)} for it in Path("study/labels").glob("*.jsonl")}
    assert len(labels["test"]) == 3 and not labels["test"] & (labels["sft"] | labels["rl"])

    for split, video in {"sft": videos[0], "rl": videos[1], "test": shutil.copy(videos[1], tmp_path)}.items():
        write_lines(tmp_path / f"{split}.jsonl", [{"id": "q", "video": video, "question": "Why?", "answer": "so"}])
    command = ("footage", tmp_path, "--labels", tmp_path, "--output_dir", tmp_path / "out")
    assert "is trained on too" in refusal(capsys, main, *command)


@pytest.mark.slow
def test_a_short_study_runs_every_variant_from_one_checkpoint_and_resumes(tmp_path):
    small = {"seeds": [7], "videos": {"sft": 4, "rl": 2, "test": 1}, "steps": {"sft": 2, "warmup": 1, "full_chain": 1}}
    plan, seed = yaml.safe_load(PLAN.read_text()) | small, tmp_path / "seed7"
    (tmp_path / "plan.yaml").write_text(yaml.safe_dump(plan, sort_keys=False))
    command = (sys.executable, "-m", "study", "world", "--plan", tmp_path / "plan.yaml", "--output_dir", tmp_path)
    tables = run(*command)
    assert tables.startswith("### Our target") and "too few seeds" in tables and (tmp_path / "figure5.png").exists()
    rows = read_json(tmp_path / "study.json")
    assert [it["variant"] for it in rows] == ["sft", *plan["variants"], *plan["controls"]]

    for name in plan["variants"]:
        assert len(mean_log([seed / name]).steps) == 2
        first = "full_chain" if name == "joint_end_to_end" else "warmup"
        ran = read_json(seed / f"steps/{name}.{first}.json")["settings"]
        assert f"--model_name_or_path {seed / 'sft'} " in ran["command"]
        settings = read_json(seed / name / "full_chain/training_args.json")
        assert (settings["advantage_scope"] == "global") == (name == "no_advantage_decoupling")
        assert load_protocol(seed / name / "full_chain/protocol.yaml").variant == (None if name == "full" else name)
    asked = [[it.question.id for it in load_rollouts(seed / "full" / phase)] for phase in ("warmup", "full_chain")]
    assert asked[0] != asked[1]

    trained = weights(seed / "full/full_chain")
    (seed / "steps/full.full_chain.json").unlink()  # as if it had been killed
    resumed = attempt(*command)
    assert resumed.stdout == tables and resumed.stderr.count(f"{seed}: ") == 1
    assert weights(seed / "full/full_chain").equal(trained)

    (tmp_path / "plan.yaml").write_text(yaml.safe_dump(plan | {"steps": small["steps"] | {"sft": 3}}))
    refused = attempt(*command)
    assert refused.returncode == 2 and "sft.json: this step ran with other settings" in refused.stderr
