"""Generation on the prefix cache."""

import pytest
import torch
from plain_recipe import UncachedEngine
from scripts import Shadowed, nudge

from reflect_r1.backbones.loading import load_model
from reflect_r1.backbones.vision import VisionEncoder
from reflect_r1.protocol.loading import load_protocol
from reflect_r1.rollout import prefix_cache
from reflect_r1.rollout.engine import Sampling
from reflect_r1.rollout.loop import roll_out
from reflect_r1.rollout.transformers_engine import TransformersEngine


@pytest.fixture
def make_engine(model_path, backbone, library):
    def make(**sampling):
        return TransformersEngine(load_model(model_path), VisionEncoder(backbone, library.store), Sampling(**sampling))

    return make


def sampled(rollouts):
    return [turn.token_ids for it in rollouts for record in it.stages.values() for turn in record.turns]


@pytest.mark.parametrize(("layout", "prefill_tokens"), [("paper", 16_384), ("released", 50)])
def test_cached_greedy_tokens_are_the_uncached_ones_across_searches(
    make_engine, model_path, backbone, library, protocol_file, questions, layout, prefill_tokens, monkeypatch
):
    monkeypatch.setattr(prefix_cache, "_PREFILL_TOKENS", prefill_tokens)
    protocol = load_protocol(protocol_file(layout, max_turn_tokens=4))
    cached, uncached = (
        Shadowed(make_engine()),
        Shadowed(UncachedEngine(load_model(model_path), backbone, library.store)),
    )
    for engine in (cached, uncached):
        roll_out(questions, protocol, engine, library, group_size=3)
    assert cached.tokens == uncached.tokens
    assert len(set(cached.tokens)) > 3


def test_its_own_sampled_tokens_are_reused_in_arbitration(
    make_engine, model_path, backbone, library, protocol, questions
):
    plain = UncachedEngine(load_model(model_path), backbone, library.store)
    cached, uncached = (sampled(roll_out(questions, protocol, it, library, 2)) for it in (make_engine(), plain))
    assert cached == uncached


def test_rows_that_diverge_and_finish_early_keep_the_right_logits(make_engine, model_path):
    cache, stock = make_engine()._cache, load_model(model_path)
    rows = [[1, 2, 3], [1, 2, 3], [1, 2, 4, 5]]
    with torch.no_grad():
        cache.begin(rows)
        for active, tokens in [([0, 1, 2], [7, 7, 7]), ([0, 1, 2], [8, 9, 8]), ([1, 2], [6, 6]), ([2], [3])]:
            for row, token, logits in zip(active, tokens, cache.step(active, tokens), strict=True):
                rows[row].append(token)
                torch.testing.assert_close(logits, stock(torch.tensor([rows[row]])).logits[0, -1])


def test_nothing_is_prefilled_or_encoded_twice(make_engine, backbone, library, protocol, questions, monkeypatch):
    engine, encoded, run = make_engine(temperature=1.0), [], []
    encode = backbone.encode
    monkeypatch.setattr(backbone, "encode", lambda model, it, store: encoded.extend(it) or encode(model, it, store))
    engine.model.get_input_embeddings().register_forward_hook(lambda module, args, out: run.append(args[0].numel()))
    shadowed = Shadowed(engine)
    roll_out(questions[:1], protocol, shadowed, library, group_size=4)

    first_prompt = sum(map(backbone.width, backbone.prompt(shadowed.requests[0].messages)))
    assert run[:2] == [first_prompt - 1, 1]  # once for the group of four
    assert len(encoded) == len(set(encoded)) > 2
    assert sum(run) <= engine._cache.tree.size + len(shadowed.requests)  # a turn reruns at most its last prompt token


def test_no_cache_outlives_the_weights(make_engine, library, protocol, questions):
    used, fresh = make_engine(), make_engine()
    before = sampled(roll_out(questions, protocol, used, library))
    for engine in (used, fresh):
        nudge(engine.model, 0.1)
    after, expected = (sampled(roll_out(questions, protocol, it, library)) for it in (used, fresh))
    assert before != after == expected


def test_placeholders_cannot_be_sampled(make_engine, backbone, library, protocol, questions):
    engine = make_engine(temperature=1.0)
    favoured = torch.zeros(len(backbone.tokenizer)).index_fill(0, torch.tensor(backbone.vision_tokens), 100.0)
    engine.model.lm_head.register_forward_hook(lambda module, args, logits: logits + favoured)
    tokens = {token for turn in sampled(roll_out(questions, protocol, engine, library, 2)) for token in turn}
    assert tokens and tokens.isdisjoint(backbone.vision_tokens)


def test_sampling_follows_its_seed_and_filters(make_engine, library, protocol, questions):
    def run(**sampling):
        return sampled(roll_out(questions[:1], protocol, make_engine(**sampling), library, 2))

    assert run(temperature=1.0, seed=1) == run(temperature=1.0, seed=1) != run(temperature=1.0, seed=2)
    assert run() == run(temperature=1.0, top_k=1) == run(temperature=1.0, top_p=1e-6) == run(temperature=1.0, min_p=1.0)


def test_a_full_context_ends_the_stage_and_later_stages_still_run(
    make_engine, backbone, library, protocol, questions, monkeypatch
):
    monkeypatch.setattr(backbone, "max_tokens", 300)  # room for verification alone
    (rollout,) = roll_out(questions[:1], protocol, make_engine(), library)
    assert [len(record.turns) for record in rollout.stages.values()] == [0, 1, 0]
    assert rollout.stages["intuition"].ending == rollout.final.ending == "out_of_tokens"
