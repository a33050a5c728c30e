import gc
import json
import os
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest
import servers
import tiny_models
import yaml
from scripts import Script, call_with, noise_video, row_of, save_adapter, varied_turns, write_lines

from reflect_r1 import SDGRPOConfig, SDGRPOTrainer
from reflect_r1.backbones.loading import load_backbone
from reflect_r1.cli import evaluate
from reflect_r1.protocol.loading import load_protocol
from reflect_r1.protocol.questions import Question
from reflect_r1.rollout import reflector
from reflect_r1.synthesis.synthesize import synthesize
from reflect_r1.synthesis.teacher import LabelTeacher
from reflect_r1.training import tree_trainer
from reflect_r1.video.library import VideoLibrary


@pytest.fixture(scope="session", autouse=True)
def own_frame_store(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("REFLECT_R1_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def ffmpeg():
    if not shutil.which("ffmpeg"):
        pytest.skip("needs the ffmpeg program")

    def run(*arguments, input=None):
        done = subprocess.run(["ffmpeg", "-y", "-nostdin", *map(str, arguments)], input=input, capture_output=True)
        assert done.returncode == 0, done.stderr.decode(errors="replace")[-2000:]
        return done

    return run


@pytest.fixture(scope="session")
def clips():
    return real_data("clips")


@pytest.fixture(scope="session")
def samples():
    return real_data("samples")


def real_data(name):
    folder = Path(os.environ.get("REFLECT_R1_TEST_DATA", "unset")).absolute() / name
    if not folder.is_dir():
        pytest.skip(f"needs real data: set REFLECT_R1_TEST_DATA to a folder with {name}/ in it")
    return folder


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    for name in ("qwen", "qwen3", "smolvlm", "siglip"):
        getattr(tiny_models, f"save_{name}")(folder / name)
    save_adapter(folder / "qwen", folder / "adapter")
    return folder


@pytest.fixture(scope="session", params=["qwen", "qwen3", "smolvlm"])
def model_path(request, models):
    return str(models / request.param)


@pytest.fixture(scope="session")
def qwen_path(models):
    return str(models / "qwen")


@pytest.fixture(scope="session")
def backbone(model_path):
    return load_backbone(model_path)


@pytest.fixture(scope="session")
def protocol_file(models, tmp_path_factory):
    """Writes a built-in protocol with small budgets and a tiny embedder."""

    def write(base="paper", **changes):
        small = {
            "extends": base,
            "overview": {"max_frames": 4, "eval_max_frames": 4},
            "search": {"model": str(models / "siglip"), "max_frames": 2},
            "max_turn_tokens": 6,
        }
        path = tmp_path_factory.mktemp("protocol") / "protocol.yaml"
        path.write_text(yaml.safe_dump(small | changes, sort_keys=False))
        return str(path)

    return write


@pytest.fixture(scope="session")
def protocol(protocol_file):
    return load_protocol(protocol_file())


@pytest.fixture(scope="session")
def library(protocol):
    return VideoLibrary(protocol.search)


@pytest.fixture(scope="session")
def videos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("videos")
    return [noise_video(folder / f"{seed}.mp4", seed) for seed in range(2)]


@pytest.fixture(scope="session")
def questions(videos):
    """The same words about two videos."""
    return [Question(f"q{n}", it, "What falls?", ("a cup", "a pen", "a hat"), "A") for n, it in enumerate(videos)]


@pytest.fixture(scope="session")
def data_files(questions, protocol, tmp_path_factory):
    """Three questions and their traces, by the script that trains on them."""
    folder, three = tmp_path_factory.mktemp("data"), [*questions, replace(questions[0], id="q2", question="Why?")]
    synthesize(three, protocol, LabelTeacher(protocol), folder / "traces.jsonl")
    return {"sft": folder / "traces.jsonl", "sdgrpo": write_lines(folder / "questions.jsonl", map(row_of, three))}


@pytest.fixture(scope="session")
def flags(data_files, protocol_file):
    """Flags with which a training script takes quick steps of one question, each of which moves the weights."""
    protocol = protocol_file()

    def make(script, model):
        group = ("--num_generations", 4, "--per_device_train_batch_size", 4, "--reward_funcs", "scripts:token_sum")
        return (
            *("--model_name_or_path", model, "--dataset_name", data_files[script], "--protocol", protocol),
            *(group if script == "sdgrpo" else ("--per_device_train_batch_size", 1)),
            *("--learning_rate", 1e-2, "--logging_steps", 1, "--use_cpu", "true"),
        )

    return make


@pytest.fixture
def scripted(monkeypatch):
    """Has the trainer's rollouts follow a script, since a random model never writes a well-formed turn."""
    monkeypatch.setattr(
        tree_trainer, "TransformersEngine", lambda model, vision, _: Script(varied_turns, vision.backbone)
    )


@pytest.fixture
def make_trainer(tmp_path, questions, protocol):
    def make(model, protocol=protocol, questions=questions, reward_funcs=(), **settings):
        adapter = {name: settings.pop(name, None) for name in ("peft_config", "quantization_config")}
        defaults = {"num_generations": 4, "per_device_train_batch_size": 4, "logging_steps": 1, "save_strategy": "no"}
        args = SDGRPOConfig(str(tmp_path / "run"), use_cpu=True, **defaults | settings)
        rows = [row_of(question) for question in questions]
        trainer = SDGRPOTrainer(model, reward_funcs, args=args, train_dataset=rows, protocol=protocol, **adapter)
        trainer.current_gradient_accumulation_steps = 1  # set by `train`, which some tests do without
        trainer.model.train()
        return trainer

    return make


@pytest.fixture
def local_hub(monkeypatch, tmp_path):
    """Points the real client at a stand-in. Gives its repositories, to fill, and the files that were fetched."""
    repositories, downloads = {}, []
    with servers.serving(servers.hub(repositories, downloads)) as address:
        monkeypatch.setattr("huggingface_hub.constants.ENDPOINT", address)
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_ETAG_TIMEOUT", 1_500_000_000)  # as set behind a mirror
        template = address + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr("huggingface_hub.constants.HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr("huggingface_hub.utils._cache_assets.HF_ASSETS_CACHE", tmp_path / "assets")
        yield repositories, downloads


@pytest.fixture
def evaluated(tmp_path):
    """Runs evaluate.py into a folder of that name, and gives its metrics."""

    def run(*arguments, name="out"):
        call_with(evaluate.main, *arguments, "--output_dir", tmp_path / name)
        return json.loads((tmp_path / name / "metrics.json").read_text())

    return run


@pytest.fixture
def speaking(monkeypatch, qwen_path, protocol_file):
    """Has the evaluated model say `turns`. Gives the flags that name it, and the script with its requests."""

    def make(turns, *protocols):
        script = Script(turns, load_backbone(qwen_path))
        monkeypatch.setattr(reflector, "TransformersEngine", lambda *arguments: script)
        return ("--model_name_or_path", qwen_path, "--protocol", protocol_file(), *protocols), script

    return make


def pytest_collection_finish():
    gc.freeze()  # the libraries' objects, which every collection would otherwise walk through
