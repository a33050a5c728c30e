"""Our tokens and positions against the families' own processors and models."""

from importlib.resources import files

import numpy as np
import pytest
from plain_recipe import model_inputs
from scripts import Script, varied_turns
from transformers.video_utils import VideoMetadata

from reflect_r1.backbones.loading import load_backbone
from reflect_r1.backbones.tree import PrefixTree
from reflect_r1.errors import UserError
from reflect_r1.protocol.conversation import Message, timed_frames
from reflect_r1.protocol.frames import Frame, Overview
from reflect_r1.rollout.loop import roll_out


def chats(backbone, protocol, library, question):
    engine = Script(varied_turns, backbone)
    roll_out([question], protocol, engine, library, 2)
    return [*(request.messages for request in engine.requests), [Message("user", ("No system prompt.",))]]


def as_chat(messages, expand=lambda part: [part]):
    def item(part):
        kind = {str: "text", Frame: "image", Overview: "video"}[type(part)]
        return {"type": kind, kind: part}

    chat = [
        {"role": m.role, "content": [item(it) for part in m.parts if part for it in expand(part)]} for m in messages
    ]
    items = [it for message in chat for it in message["content"]]
    return chat, *([it[kind] for it in items if it["type"] == kind] for kind in ("image", "video"))


@pytest.mark.parametrize("name", ["qwen", "qwen3"])
def test_qwen_inputs_are_its_processors(models, name, protocol, library, questions):
    backbone, store = load_backbone(str(models / name)), library.store
    template = (files("trl") / "chat_templates" / f"{backbone.model_type}.jinja").read_text()
    for messages in chats(backbone, protocol, library, questions[0]):
        chat, frames, overviews = as_chat(messages)
        text = backbone.tokenizer.apply_chat_template(
            chat, chat_template=template, add_generation_prompt=True, tokenize=False
        )
        videos = {
            "videos": [np.stack([store.picture(frame) for frame in it.frames]) for it in overviews],
            "video_metadata": [VideoMetadata(12, fps=2, frames_indices=[1, 4, 7, 10])] * len(overviews),
            "cap_pixels_per_frame": False,
            "do_sample_frames": False,
        }
        images = [store.picture(it, backbone.tiling.fit(it.size)) for it in frames] or None
        expected = backbone.processor(
            text=text, images=images, do_resize=False, return_tensors="pt", **videos if overviews else {}
        )
        inputs = model_inputs(backbone.prompt(messages), backbone, store)
        if overviews:  # Qwen3-VL's pairs are videos of their own here
            grids = inputs["video_grid_thw"]
            inputs["video_grid_thw"] = [[grids[:, 0].sum(), *grids[0, 1:]]]
        for key, value in inputs.items():
            np.testing.assert_allclose(value, expected[key], err_msg=key, rtol=1e-6)


@pytest.mark.slow
def test_smolvlm_tokens_are_the_pretrained_processors(protocol, library, questions):
    backbone = load_backbone("HuggingFaceTB/SmolVLM2-256M-Video-Instruct")
    for messages in chats(backbone, protocol, library, questions[0]):
        chat, frames, _ = as_chat(messages, lambda it: timed_frames(it.frames, 0) if isinstance(it, Overview) else [it])
        text = backbone.processor.apply_chat_template(chat, add_generation_prompt=True)
        images = [[library.store.picture(it) for it in frames]] if frames else None
        expected = backbone.processor(text=text, images=images, do_image_splitting=False)["input_ids"]
        assert model_inputs(backbone.prompt(messages), backbone, library.store)["input_ids"].tolist() == expected


@pytest.mark.parametrize(("fps", "times"), [(0.5, [0, 8]), (2, [0, 2, 4, 6, 8, 10, 12, 14])])
def test_qwen_time_follows_seconds_and_text_resumes_after_it(qwen_path, fps, times):
    backbone = load_backbone(qwen_path)
    tree = PrefixTree(backbone)
    tree.add([1, Overview("v", tuple(np.arange(0, 8, 1 / fps)), (56, 28), 0.0, 8.0), 2])
    positions = tree.growth.positions(backbone)
    assert positions[0, 1:-1:2].tolist() == [1 + time for time in times]  # 2 positions a second
    assert positions[:, -1].tolist() == [times[-1] + 2] * 3


@pytest.mark.parametrize(("fps", "labels"), [(0.5, ["1.0", "5.0"]), (1, ["0.5", "2.5", "4.5", "6.5"])])
def test_qwen3_is_told_real_seconds_from_the_start_of_the_stretch(models, fps, labels):
    backbone = load_backbone(str(models / "qwen3"))
    pieces = backbone.show(Overview("v", tuple(np.arange(30, 38, 1 / fps)), (64, 32), 30.0, 8.0))
    text = backbone.tokenizer.decode([it for it in pieces if isinstance(it, int)], skip_special_tokens=True)
    assert text == "".join(f"<{label} seconds>" for label in labels)


def test_another_family_is_refused(models):
    with pytest.raises(UserError, match=r"siglip model\. The supported families are qwen2_5_vl, qwen3_vl, smolvlm"):
        load_backbone(str(models / "siglip"))
