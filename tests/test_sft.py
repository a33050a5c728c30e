"""Traces from a teacher, and training on them."""

import shutil
import sys
from dataclasses import replace

import plain_recipe
import pytest
import torch
from launching import run
from plain_recipe import relative_error, take_gradient
from scripts import Script, read_traces, varied_turns
from trl import SFTTrainer

from reflect_r1 import ReflectSFTConfig, ReflectSFTTrainer, load_protocol, load_rollouts
from reflect_r1.backbones.loading import load_model
from reflect_r1.protocol.conversation import conversation
from reflect_r1.rollout.loop import roll_out
from reflect_r1.synthesis.filtering import Rule
from reflect_r1.synthesis.synthesize import synthesize
from reflect_r1.synthesis.teacher import LabelTeacher


@pytest.fixture
def make_sft(tmp_path, protocol, questions):
    synthesize(questions, protocol, LabelTeacher(protocol), tmp_path / "traces.jsonl")

    def make(model, **settings):
        args = ReflectSFTConfig(str(tmp_path / "run"), use_cpu=True, report_to="none", logging_steps=1, **settings)
        return ReflectSFTTrainer(model, args, tmp_path / "traces.jsonl", protocol=protocol)

    return make


@pytest.mark.parametrize("max_tree_tokens", [100_000, 900])
def test_the_loss_is_the_mean_over_own_replies_of_separate_passes(
    model_path, make_sft, protocol, library, questions, max_tree_tokens
):
    trainer = make_sft(model_path, max_tree_tokens=max_tree_tokens)
    batch = trainer.data_collator(list(trainer.train_dataset))
    loss = trainer.compute_loss(trainer.model.train(), batch)
    loss.backward()

    backbone, teacher, model, logps = trainer.backbone, LabelTeacher(protocol), load_model(model_path), []
    teacher.tiling = backbone.tiling
    for rollout in roll_out(questions, protocol, teacher, library):
        for name, record in rollout.stages.items():
            tokens = backbone.labelled_tokens(conversation(protocol, rollout, name))
            taught = backbone.tokenizer.decode([tokens.units[place] for place in tokens.labelled])
            assert taught == "".join(
                backbone.reply_prefix + it.text + backbone.tokenizer.eos_token for it in record.turns
            )
            logps.append(plain_recipe.log_probs(model, plain_recipe.make_sample(tokens, backbone, library.store)))
    expected = -torch.cat(logps).mean()
    expected.backward()

    assert isinstance(trainer, SFTTrainer) and (len(batch["passes"]) > 1) == (max_tree_tokens == 900)
    assert loss.item() == pytest.approx(expected.item(), rel=1e-5)
    assert relative_error(take_gradient(trainer.model), take_gradient(model)) < 1e-5


def test_training_lowers_the_loss_and_checkpoints_hold_the_protocol(model_path, make_sft, protocol, tmp_path):
    trainer = make_sft(model_path, max_steps=6, learning_rate=1e-2, save_steps=6)
    trainer.train()
    losses = [log["loss"] for log in trainer.state.log_history[:-1]]
    assert losses[-1] < 0.7 * losses[0]
    assert load_protocol(tmp_path / "run" / "checkpoint-6" / "protocol.yaml") == protocol


def test_accumulation_and_loader_workers_change_nothing(qwen_path, make_sft):
    logs = []
    for settings in (
        {},
        {"per_device_train_batch_size": 1, "gradient_accumulation_steps": 2, "dataloader_num_workers": 1},
    ):
        trainer = make_sft(qwen_path, max_steps=1, **settings)
        trainer.train()
        logs.append([trainer.state.log_history[0][key] for key in ("loss", "grad_norm")])
    assert logs[0] == pytest.approx(logs[1], rel=1e-5)


def test_loader_workers_do_not_run_the_users_script_again(qwen_path, protocol_file, make_sft, tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(
        "import sys\n"
        "from reflect_r1 import ReflectSFTConfig, ReflectSFTTrainer\n"
        "print('begun', flush=True)\n"
        "args = ReflectSFTConfig('run', protocol=[sys.argv[2]], max_steps=1, dataloader_num_workers=1)\n"
        "ReflectSFTTrainer(sys.argv[1], args, 'traces.jsonl').train()\n"
    )
    monkeypatch.chdir(tmp_path)
    assert run(sys.executable, "mine.py", qwen_path, protocol_file()).count("begun") == 1


def test_the_label_teacher_abstains_when_its_frames_miss_the_evidence(protocol, library, questions):
    asked = [replace(questions[0], tags={"evidence": spans, "query": "<answer>"}) for spans in ([[0, 6]], [[50, 60]])]
    hit, miss = roll_out(asked, protocol, LabelTeacher(protocol), library)
    assert [record.answer for record in hit.stages.values()] == ["A", "A", "A"]
    assert [record.answer for record in miss.stages.values()] == ["A", "I don't know", "A"]
    assert miss.final.found_frames and miss.stages["intuition"].searches[0].arguments == {"query": "<answer>"}
    assert miss.final.searches[0].arguments == {"query": "What falls?"}


def test_the_label_teacher_answers_in_words_where_the_prompt_says_so(protocol_file, library, questions):
    protocol = load_protocol(protocol_file(prompts={"stages": {"verification": {"answers_in_words": True}}}))
    (taught,) = roll_out(questions[:1], protocol, LabelTeacher(protocol), library)
    assert [(it.response, it.right) for it in taught.stages.values()] == [("A", True), ("a cup", True), ("A", True)]


def test_faulty_stages_are_counted_and_kept_only_as_context(make_sft, qwen_path, protocol, questions, tmp_path):
    asked = [replace(questions[0], id=str(number)) for number in range(4)]
    teacher = Script(lambda rollout: varied_turns(replace(rollout, index=int(rollout.question.id))))
    report = synthesize(asked, protocol, teacher, tmp_path / "traces.jsonl", Rule(balance=False))
    assert report["outcomes"] == {
        "intuition": {"right": 2, "malformed": 1, "wrong": 1},
        "verification": {"right": 1, "abstained": 1, "wrong": 2},
        "arbitration": {"right": 1, "failed_call": 1, "no_valid_search": 1, "wrong": 1},
    }
    traces = load_rollouts(tmp_path / "traces.jsonl")
    assert [[it.imitate for it in trace.stages.values()] for trace in traces] == [[1, 1, 1], [0, 1, 0], [1, 0, 0]]

    trainer = make_sft(qwen_path)
    (tree_pass,) = trainer.data_collator([trainer.train_dataset[1]])["passes"]
    taught = trainer.backbone.tokenizer.decode(tree_pass.labels)
    assert "I don't know" in taught and "<answer>B" not in taught and "on reflection" not in taught


def test_traces_move_with_their_videos(protocol, questions, tmp_path):
    (tmp_path / "old").mkdir()
    question = replace(questions[0], video=shutil.copy(questions[0].video, str(tmp_path / "old" / "a.mp4")))
    synthesize([question], protocol, LabelTeacher(protocol), tmp_path / "old" / "traces.jsonl")
    (tmp_path / "old").rename(tmp_path / "new")
    (trace,) = read_traces(tmp_path / "new" / "traces.jsonl", protocol)
    assert {trace.question.video, *(it.video for it in trace.evidence(trace.stages))} == {
        str(tmp_path / "new" / "a.mp4")
    }
