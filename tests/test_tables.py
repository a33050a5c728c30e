"""`reflect-r1 tables`."""

import csv
import json
import re
from io import StringIO

import layouts
import pytest
from PIL import Image
from pytest import approx
from scripts import call_with, refusal, write_lines
from transformers import TrainerState

from reflect_r1.cli import evaluate
from reflect_r1.cli.main import main
from reflect_r1.evaluation import published
from reflect_r1.evaluation.figures import paper_figures
from reflect_r1.evaluation.results import find_results, find_training_logs
from reflect_r1.evaluation.tables import Number, Table, comma_separated, latex, markdown
from reflect_r1.protocol.loading import load_protocol, save_protocol
from reflect_r1.readers.format import format_named
from reflect_r1.readers.sources import read_source

STAGES = ("intuition", "verification", "arbitration")


@pytest.fixture(scope="module")
def runs(tmp_path_factory, videos):
    """One model that says B, abstains, then says A, but for a blank on the first question; an ablation; a log."""
    root = tmp_path_factory.mktemp("runs")

    def score(benchmark, label, *said):
        layout = getattr(layouts, benchmark.replace("haystack", "longvideobench"))
        data, folder = layout(root / "data" / benchmark, videos[0]), root / label / benchmark
        rows = [
            {"id": it.id, "response": said[-1], "stages": dict(zip(STAGES, said, strict=False)), "keyframes": [5]}
            for it in read_source(format_named(benchmark), str(data)).questions
        ]
        rows[0] |= {"response": "", "stages": dict.fromkeys(rows[0]["stages"], ""), "keyframes": []}
        flags = ("--benchmark", benchmark, "--data", data, "--label", label, "--output_dir", folder)
        call_with(evaluate.main, *flags, "--predictions", write_lines(root / "p.jsonl", rows))
        return folder / "metrics.json"

    for benchmark in ("videomme", "mlvu", "longvideobench", "haystack"):
        score(benchmark, "ours", "B", "I don't know", "A")
    file = score("longvideobench", "ablated", "A", "B")
    metrics = json.loads(file.read_text())
    metrics["run"]["protocol"] = load_protocol("configs/ablations/no_verification/protocol.yaml").model_dump()
    file.write_text(json.dumps(metrics))

    def entry(step):
        values = {"accuracy": step / 10, "abstentions": 0, "reward": step, "rewards/accuracy": -step}
        return {"step": step, "fixed": 0} | {
            f"{it}/{key}": n * value for n, it in enumerate(STAGES) for key, value in values.items()
        }

    for step in (1, 2):
        history = [*map(entry, range(1, step + 1)), {"step": step, "eval_fixed": 0}]
        save_protocol(load_protocol("paper"), checkpoint := root / "$train^" / f"checkpoint-{step}")
        TrainerState(log_history=history).save_to_json(checkpoint / "trainer_state.json")
    return root


def printed(capsys, *arguments):
    capsys.readouterr()
    call_with(main, "tables", *arguments)
    return capsys.readouterr().out


def measured(capsys, runs, table, *columns):
    rows = list(csv.DictReader(StringIO(printed(capsys, runs, "--table", table, "--format", "csv"))))
    assert rows[0]["Source"] == "published"
    return {
        (row["Model"], row["Source"]): [row[it] and round(float(row[it]), 1) for it in columns]
        for row in rows
        if row["Source"] != "published"
    }


def test_tables_1_to_5_on_paper(runs, capsys):
    ours, official = ("ours", "measured"), ("ours", "measured, official scorer")
    columns = ("Video-MME short", "Video-MME long", "Video-MME overall", "MLVU M-Avg", "LVB val")
    table = measured(capsys, runs, 1, *columns)
    assert (table[ours], table[official]) == ([33.3, 50, 33.3, 62.5, 28.6], [50, 50, 40, 50, 32.1])
    assert table["ablated", "measured"] == ["", "", "", "", 28.6]

    table = measured(capsys, runs, 2, "Temporal P", "Temporal R", "Visual P", "QA")
    assert table == {ours: [66.7, 55.6, 66.7, 33.3], official: [100, 83.3, 100, 33.3]}
    table = measured(capsys, runs, 3, "LVB Init", "LVB Final", "Video-MME Init", "Video-MME Final", "Video-MME ΔAcc")
    assert table[ours] == [28.6, 28.6, 16.7, 33.3, 16.7]

    columns = ("Init (y1)", "Verification (y2)", "Arbitration (y3)")
    assert measured(capsys, runs, 4, *columns) == {("ablated", "measured"): [28.6, "", 28.6], ours: [28.6, 0, 28.6]}
    assert list(measured(capsys, runs, 5, *columns)) == [ours]
    assert re.search(
        r"\| ours +\| measured +\|.*\| \+16\.67 \([-+][\d.]+, \+[\d.]+\) +\| 7 / 6", printed(capsys, runs, "--table", 3)
    )


def test_the_published_rows_are_the_papers(samples):
    paper = samples.parent / "paper.txt"
    if not paper.exists():
        pytest.skip("needs the paper's text as paper.txt in REFLECT_R1_TEST_DATA")
    lines = [line.replace("%", "").split("\t") for line in paper.read_text().splitlines()]
    rows = [*published.TABLE_1, *published.TABLE_2, *published.TABLE_3]
    for name, *values in (*rows, *published.TABLE_4.values(), *published.TABLE_5.values()):
        endings = [
            [float(it) if re.fullmatch(r"[-+]?\d+\.\d+|53", it) else it for it in line[-len(values) :]]
            for line in lines
        ]
        assert ["-" if it is None else it for it in values] in endings, name


def test_files_and_figures(runs, tmp_path, capsys):
    text = printed(capsys, runs, "--output_dir", tmp_path)
    assert all(f"### Table {n}:" in text for n in range(1, 6)) and "ours on mlvu" in text
    for n in range(1, 6):
        assert all("published" in (tmp_path / f"table{n}.{it}").read_text() for it in ("md", "tex", "csv"))
    assert all(Image.open(tmp_path / f"figure{n}.png").width > 500 for n in (2, 3, 5))
    assert "table1.md exists" in refusal(capsys, main, "tables", runs, "--output_dir", tmp_path)

    figures = paper_figures(find_results([runs / "ours" / "videomme"]), find_training_logs([runs]))
    assert [bar.get_width() for bar in figures["figure2"].axes[0].patches] == approx([100 / 6, 100 / 3])

    def curves(axes):
        return {it.get_label(): list(it.get_ydata()) for it in axes.lines if it.get_label() in STAGES}

    assert curves(*figures["figure3"].axes) == {"intuition": [0, 0], "arbitration": [20, 40]}
    assert [curves(it)["verification"] for it in figures["figure5"].axes] == [[10, 20], [-1, -2], [1, 2]]


def test_two_runs_question_by_question(runs, capsys):
    first, second = runs / "ablated" / "longvideobench", runs / "ours" / "longvideobench"
    summary, differences = printed(capsys, first, second, "--compare", "--format", "csv").split("\n\n")
    (row,) = csv.DictReader(summary.splitlines()[1:])
    assert [row[it] for it in ("questions", "difference", "only second right", "only first right")] == [
        "7",
        "0.0",
        "2",
        "2",
    ]
    rights = {row["id"]: row["right"] for row in csv.DictReader(differences.splitlines()[1:])}
    assert list(rights.values()) == ["neither", "first", "second", "second", "neither", "first"] and "'@u-b_2" in rights

    assert "no question in common" in refusal(capsys, main, "tables", first, runs / "ours" / "mlvu", "--compare")
    assert "takes two folders" in refusal(capsys, main, "tables", first, "--compare")
    assert "no metrics.json" in refusal(capsys, main, "tables", runs / "data")


def test_failed_questions_show_in_the_papers_tables(runs, tmp_path, capsys):
    answers = write_lines(tmp_path / "p.jsonl", [{"id": "001-1", "response": "A"}])
    flags = ("--benchmark", "videomme", "--data", runs / "data" / "videomme", "--predictions", answers)
    call_with(evaluate.main, *flags, "--output_dir", tmp_path)
    assert "| 6 (5 failed) |" in printed(capsys, tmp_path, "--table", 1)


def test_two_results_with_one_label_are_both_shown(runs, tmp_path):
    for name in "ab":
        layouts.put(tmp_path / name / "metrics.json", (runs / "ours" / "mlvu" / "metrics.json").read_text())
    assert [it.name for it in find_results([tmp_path, tmp_path / "a"])] == [f"ours in {tmp_path / it}" for it in "ab"]


def test_text_stays_text():
    table = Table("t", "T", [{"name": "=a|b\n<i>_c_ x_y 5% \\input{z}", "Δ": Number(-1.25, [-2, 0.5], "+.1f")}])
    assert r"| =a\|b \<i>\_c\_ x_y 5% \\input{z} | -1.2 (-2.0, +0.5) |" in markdown([table])
    escaped = r"=a\textbar{}b \textless{}i\textgreater{}\_c\_ x\_y 5\% \textbackslash{}input\{z\} & "
    assert escaped in latex([table]) and r"$\Delta$" in latex([table])
    header, row = csv.reader(StringIO(comma_separated([table])))
    assert header == ["name", "Δ", "Δ low", "Δ high"] and row == [f"'{table.rows[0]['name']}", "-1.25", "-2", "0.5"]
