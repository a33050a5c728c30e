"""The authors' CoT file, in the shape that their code reads."""

import base64
import json
import tracemalloc
from io import BytesIO

import layouts
import numpy as np
import pytest
from PIL import Image
from scripts import answer, call, call_with, refusal, reported, write_lines

from reflect_r1 import ReflectSFTConfig, ReflectSFTTrainer, load_protocol
from reflect_r1.cli import train
from reflect_r1.cli.main import main
from reflect_r1.errors import UserError
from reflect_r1.protocol.frames import Frame, Overview, Picture
from reflect_r1.readers.traces import TraceReader
from reflect_r1.training.data import trace_dataset


def text(words):
    return {"type": "text", "text": words, "image": None, "video": None}  # as Arrow leaves it


def image(value):
    return {"type": "image", "image": value}


def encoded(picture):
    picture.save(buffer := BytesIO(), "PNG")
    return base64.b64encode(buffer.getvalue()).decode()


RED, BLUE = (encoded(Image.new("RGB", (56, 56), it)) for it in ("red", "blue"))
VIDEO = {"type": "video", "video": "<video_placeholder>"}


def row(split, *contents, roles=None):
    roles = roles or ["user", "assistant", "tool", "assistant"] * 2
    messages = [{"role": role, "content": it} for role, it in zip(roles, contents, strict=False)]
    return {"split_source": split, "video_path": "video_r1/a.mp4", "messages": messages}


def first_stage(*found):
    return [[VIDEO, text("What falls?")], call("first", query="a"), list(found), [text(answer("A", "second"))]]


STRIPPED = first_stage(text("1.0s"), image("<base64_removed>"), text("2.4s"), image(""))
ROWS = [
    row("s1", *first_stage(text("1.0s"), image(RED), text("2.5s"), image(f"data:image/png;base64,{BLUE}"))),
    row("s2", [image("base64_removed"), image(None), text("Frames at 3.0s, 4.5s. What falls?")], answer("B", "third")),
    row(
        "s3",
        *STRIPPED,
        *("Weigh two distinct analysis paths.", call("fourth", query="b"), [text("5.0s"), image(RED)]),
        answer("B", "fifth"),
    ),
]


@pytest.fixture
def released(tmp_path, videos):
    root = layouts.reflect_r1(tmp_path / "data", videos[0])
    return lambda rows=ROWS: write_lines(root / "data" / "reflect_r1_cot_90k.jsonl", rows)


@pytest.fixture
def make_sft(tmp_path, protocol):
    def make(model, file, **settings):
        args = ReflectSFTConfig(str(tmp_path / "run"), use_cpu=True, save_strategy="no", **settings)
        return ReflectSFTTrainer(model, args, file, protocol=protocol)

    return make


def test_replies_are_taught_word_for_word_and_stripped_frames_return(model_path, released, make_sft, library):
    trainer = make_sft(model_path, released(), freeze_vision_tower=True)
    backbone, passes = trainer.backbone, [trainer.data_collator([it])["passes"][0] for it in trainer.train_dataset]
    replies = [
        [call("first", query="a"), answer("A", "second")],
        [answer("B", "third")],
        [call("fourth", query="b"), answer("B", "fifth")],
    ]
    for tree_pass, own in zip(passes, replies, strict=True):
        assert list(tree_pass.labels) == [token for it in own for token in backbone.reply_tokens(it)]
    assert "Weigh two distinct analysis paths." in backbone.tokenizer.decode(passes[2].growth.token_ids)

    def shown(tree_pass, count):
        return [it for it in tree_pass.growth.visuals if not isinstance(it, Overview)][-count:]

    assert [library.store.picture(it).getpixel((0, 0)) for it in shown(passes[0], 2)] == [(255, 0, 0), (0, 0, 255)]
    assert len({library.store.digest(it) for it in shown(passes[0], 2)}) == 2
    assert [(type(it), it.time) for it in shown(passes[1], 2)] == [(Frame, 3), (Frame, 4.5)]
    assert [(type(it), it.time) for it in shown(passes[2], 3)] == [(Frame, 1), (Frame, 2.5), (Picture, 0)]
    assert np.isfinite(trainer.train().training_loss)


def test_the_script_takes_the_folder_and_hands_on_the_released_protocol(qwen_path, released, tmp_path, capsys):
    file = released()
    flags = ("--model_name_or_path", qwen_path, "--dataset_name", tmp_path / "data", "--use_cpu", "true")
    call_with(train.sft, *flags, "--output_dir", tmp_path / "sft", "--dry_run")
    call_with(train.sft, *flags, "--output_dir", tmp_path / "sft", "--max_steps", 1, "--dataloader_num_workers", 1)
    assert load_protocol(tmp_path / "sft" / "protocol.yaml") == load_protocol("released")
    convert = ("data", "convert", file, "--format", "reflect_r1", "--output", tmp_path / "q.jsonl")
    assert "train_sft.py takes it as it is" in refusal(capsys, main, *convert)


@pytest.mark.parametrize(
    ("misfit", "cause"),
    [
        ({"video_path": "a.mp4"}, "messages: Field required"),
        (row("s1", [VIDEO], "x", roles=["user", "gpt"]), "messages.1.role"),
        (row("s1", [VIDEO, {"type": "audio"}], "x"), "messages.0.content.1.type"),
        (row("s1", [VIDEO]), "no prompt that is followed"),
        (row("s1", [VIDEO], " "), "messages.1: a reply must be text"),
        (row("s1", "<video>What falls?", "x"), "no video item"),
        (row("s3", *STRIPPED), "no prompt says 'two distinct analysis'"),
        (row("s2", [image(""), text("What falls?")], "x"), "messages.0: an image was stripped, and no text gives"),
        (row("s2", [image("/etc/hostname")], "x"), "no JPEG, PNG or WebP"),
    ],
)
def test_a_row_that_does_not_fit_is_named(misfit, cause, released, qwen_path, make_sft, capsys):
    file = released([*ROWS, misfit])
    with pytest.raises(UserError, match=f"(?s)max_misfit_share.*reflect_r1_cot_90k.jsonl, line 4: .*{cause}"):
        make_sft(qwen_path, file)
    assert cause in refusal(capsys, main, "data", "check", file)


def test_a_few_misfits_and_frames_past_the_end_are_skipped_aloud(released, qwen_path, make_sft, caplog):
    late = row("s1", *first_stage(text("60.0s"), image("")))
    trainer = make_sft(qwen_path, released([late, {}, *ROWS * 33]))
    assert len(trainer.train_dataset) == 100 and "line 2: messages: Field required" in caplog.text
    assert trainer.data_collator([trainer.train_dataset[0]])["faults"] and "no frame at 60 s" in caplog.text

    released(ROWS)
    with pytest.raises(UserError, match="line 1: has changed since training started"):
        trainer.data_collator([trainer.train_dataset[0]])


def test_check_copies_the_rows_that_can_be_trained_on(released, tmp_path, capsys):
    file = tmp_path / released([{}, ROWS[0] | {"video_path": "long/gone.mp4"}, *ROWS])
    report = reported(capsys, "check", file, "--output", file.with_name("ok.jsonl"))
    assert report["faults"] == {"bad_row": 1, "missing_video": 1}
    assert list(map(json.loads, file.with_name("ok.jsonl").read_text().splitlines())) == ROWS
    assert "in their folder" in refusal(capsys, main, "data", "check", file, "--output", tmp_path / "ok.jsonl")


def test_the_file_is_not_held_in_memory(released, tmp_path):
    noise = encoded(Image.fromarray(np.random.default_rng(0).integers(0, 256, (200, 200, 3), np.uint8)))
    rows = [row("s1", *first_stage(text("1.0s"), image(noise)))] * 200
    file = tmp_path / released(rows)
    tracemalloc.start()
    dataset, _ = trace_dataset([file], TraceReader(None), 0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(dataset) == 200 and peak + dataset.data.nbytes < len(json.dumps(rows)) / 8
