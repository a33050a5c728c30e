from pathlib import Path

import pytest

from reflect_r1.backbones import loading
from reflect_r1.errors import UserError
from reflect_r1.protocol.loading import load_protocol, save_protocol


def test_the_papers_settings():
    protocol = load_protocol("paper")
    assert [(name, it.beta, it.max_turns) for name, it in protocol.stages.items()] == [
        ("intuition", 0.05, 10),
        ("verification", 0.05, 1),
        ("arbitration", 0.005, 10),
    ]
    assert (protocol.overview.max_frames, protocol.for_evaluation().overview.max_frames) == (734, 768)


@pytest.mark.parametrize("source", ["paper", "released", *map(str, Path("configs").glob("*/protocol.yaml"))])
def test_a_saved_protocol_loads_the_same(source, tmp_path):
    save_protocol(load_protocol(source), tmp_path)
    assert load_protocol(tmp_path / "protocol.yaml") == load_protocol(source)
    assert list(load_protocol(tmp_path / "protocol.yaml").stages) == ["intuition", "verification", "arbitration"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("extends: paper\nmax_turn_token: 3", "unknown key `max_turn_token`. Did you mean `max_turn_tokens`?"),
        ("extends: paper\nstages: {intuition: {max_turns: 0}}", "stages.intuition.max_turns"),
        ("extends: paper\nstages: {verification: null}", "'verification', which is not an earlier stage"),
        ("extends: paper\nstages: {intuition: {tools: [zoom]}}", "'zoom', which is not under"),
        ("extends: paper\nprompts: {stages: {verification: {user: '{evidence}{overview}'}}}", "uses {overview}"),
        ("extends: paper\nprompts: {stages: {verification: {user: '{intuition.answer}'}}}", "uses {intuition.answer}"),
        ("extends: paper\nprompts: {stages: {intuition: {user: '{question}'}}}", "has no {overview}"),
        ("extends: paper\nformat_version: 2", "format_version"),
        ("extends: mine.yaml", "circle"),
        ("stages: [", "not valid YAML"),
        ("", "expected `key: value`"),
    ],
)
def test_mistakes_name_the_file_and_the_cause(tmp_path, text, message):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(UserError, match=r"mine\.yaml") as caught:
        load_protocol(tmp_path / "mine.yaml")
    assert message in str(caught.value)


def test_a_checkpoint_from_the_hub_cannot_choose_code_to_run(tmp_path, monkeypatch):
    monkeypatch.setattr(loading, "optional_file", lambda *args: str(tmp_path / "protocol.yaml"))
    save_protocol(load_protocol("paper"), tmp_path)
    assert loading.resolve_protocol("someone/model", None) == load_protocol("paper")
    save_protocol(load_protocol("paper").model_copy(update={"judge": "operator:eq"}), tmp_path)
    for override in (None, "direct"):
        with pytest.raises(UserError, match="would run operator:eq"):
            loading.resolve_protocol("someone/model", override)
    for trusted in (("someone/model", tmp_path / "protocol.yaml"), (str(tmp_path), None)):
        assert loading.resolve_protocol(*trusted).judge == "operator:eq"
