"""Pretrained SmolVLM2 through SFT and both phases on spliced real footage, evaluated after each."""

from pathlib import Path
from typing import Any

from reflect_r1.errors import UserError
from reflect_r1.evaluation.behaviour import behaviour_metrics, share
from reflect_r1.evaluation.summary import behaviour_cells
from reflect_r1.evaluation.tables import Row, Table, number
from reflect_r1.protocol.loading import load_protocol
from reflect_r1.protocol.questions import SPLICED_QUESTION, Question
from reflect_r1.readers.questions import read_questions
from reflect_r1.video.files import same_videos
from reflect_r1.viewer.rollouts import load_rollouts
from study.steps import command

_STOCK = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct"
_PROTOCOL = "configs/smolvlm/protocol.yaml"
_COPIES = {"sft": 5, "rl": 3, "test": 3}
_SPLICING = ("--seconds", 60, "--shown_seconds", 3, "--fps", 1, "--shuffle_options")


def run_footage(clips: Path, labels: Path, folder: Path, bf16: bool = False) -> list[dict[str, Any]]:
    """`labels` holds sft.jsonl, rl.jsonl and test.jsonl. Returns the figures of each stage after each step."""
    _refuse_shared_clips(clips, labels)
    data = {split: folder / "data" / split / "questions.jsonl" for split in _COPIES}
    for split, copies in _COPIES.items():
        command(
            *(folder, f"splice.{split}", "data", "splice", labels / f"{split}.jsonl", "--video_root", clips),
            *(*_SPLICING, "--copies", copies, "--output_dir", data[split].parent, "--overwrite"),
        )
    traces = folder / "data" / "traces.jsonl"
    synthesize = ("data", "synthesize", data["sft"], "--protocol", _PROTOCOL)
    command(folder, "traces", *synthesize, "--output", traces, "--resume")

    def evaluate(name: str, model: object, *layers: str) -> list[dict[str, Any]]:
        command(
            *(folder, f"evaluate.{name}", "evaluate", "--data", data["test"], "--model_name_or_path", model),
            *("--protocol", _PROTOCOL, *layers, "--label", name, "--output_dir", folder / "results" / name),
        )
        return [{"after": name, **row} for row in stage_figures(folder / "results" / name)]

    model: object = _STOCK
    rows = evaluate("stock", model)
    for name in ("sft", "warmup", "full_chain"):
        script, dataset = ("train_sft", traces) if name == "sft" else ("train_sdgrpo", data["rl"])
        command(
            *(folder, name, script, "--config", f"configs/study/footage_{name}.yaml", "--model_name_or_path", model),
            *("--dataset_name", dataset, "--output_dir", folder / name, "--bf16", bf16, "--resume_from_checkpoint"),
        )
        model = folder / name
        rows += evaluate(name, model)
    return rows + evaluate("random_frames", model, "random_frames")


def _refuse_shared_clips(clips: Path, labels: Path) -> None:
    videos = {split: [it.video for it in read_questions(labels / f"{split}.jsonl", clips)] for split in _COPIES}
    same = same_videos(video for of_split in videos.values() for video in of_split)
    trained_on = {same[video] for video in (*videos["sft"], *videos["rl"])}
    if shared := next((video for video in videos["test"] if same[video] in trained_on), None):
        raise UserError(f"{labels / 'test.jsonl'}: {shared} is trained on too.")


def stage_figures(results: Path) -> list[dict[str, Any]]:
    """The intervals resample the labelled questions, each with its copies. They hold for these clips alone."""

    def labelled(question: Question) -> str:
        return str(question.tags[SPLICED_QUESTION])

    rollouts = load_rollouts(results)
    return [
        {"stage": name, **behaviour}
        | share("accuracy", [(labelled(it.question), it.stages[name].right) for it in rollouts])
        for name, behaviour in behaviour_metrics(rollouts, load_protocol(_PROTOCOL), labelled).items()
    ]


def footage_table(figures: list[dict[str, Any]]) -> Table:
    rows: list[Row] = [
        {"after": it["after"], "stage": it["stage"], **behaviour_cells(it)}
        | {"accuracy": number(it["accuracy"], it["accuracy_interval"])}
        for it in figures
    ]
    return Table("footage", "SmolVLM2-256M on spliced footage", rows)
