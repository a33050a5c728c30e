"""The commands of docs/reproduce.md and docs/evaluation.md, on small files in the published layouts."""

import csv
import json
import shlex
import shutil
import subprocess
from pathlib import Path

import layouts
import pytest
from scripts import call_with, row_of, write_lines
from servers import completion, serving

from reflect_r1.cli import evaluate, train
from reflect_r1.cli.main import main
from reflect_r1.protocol.loading import BUILTIN

PROGRAMS = {"reflect-r1": main, "reflect_r1": main, "evaluate.py": evaluate.main}
PROGRAMS |= {"train_sft.py": train.sft, "train_sdgrpo.py": train.sdgrpo}
# Bash expands the variables and loops, and lists our commands instead of starting them.
LISTING = "set -e\n" + "".join(f"{it}() {{ echo {it} ${{@@Q}}; }}\n" for it in ("python", "accelerate", "reflect-r1"))


def commands(text):
    script = "\n".join(block.removeprefix("sh") for block in text.split("```")[1::2])
    listed = subprocess.run(["bash", "-c", LISTING + script], capture_output=True, text=True, check=True).stdout
    return list(map(shlex.split, listed.splitlines()))


@pytest.mark.slow
def test_from_the_released_data_to_every_table_and_figure(models, videos, questions, local_hub, tmp_path, monkeypatch):
    """In one process. test_ranks.py and test_recipes.py run the launchers."""
    text = Path("docs/reproduce.md").read_text().split("## Prepare")[1] + Path("docs/evaluation.md").read_text()
    for folder in ("configs", "accelerate_configs", "src/reflect_r1/protocol/builtin"):
        shutil.copytree(folder, tmp_path / folder)
    monkeypatch.chdir(tmp_path)
    layouts.reflect_r1(Path("data/reflect_r1"), videos[0])
    write_lines(Path("data/test.jsonl"), map(row_of, questions))
    published = {
        "lmms-lab/Video-MME": "videomme",
        "longvideobench/LongVideoBench": "longvideobench",
        "MLVU/MVLU": "mlvu",
    }
    local_hub[0].update({id: getattr(layouts, it)(tmp_path / "hub" / it, videos[0]) for id, it in published.items()})
    # Under their own names, so that the commands stay as they are.
    for name in ("Qwen/Qwen2.5-VL-7B-Instruct", "CSDDSFSFSAFSAF/Reflect-R1", "google/siglip-so400m-patch14-384"):
        shutil.copytree(models / ("siglip" if "siglip" in name else "qwen"), name)
    builtin = tmp_path / "src/reflect_r1/protocol/builtin"
    (builtin / "paper.yaml").write_text((BUILTIN / "paper.yaml").read_text() + "max_turn_tokens: 3\n")
    monkeypatch.setattr("reflect_r1.protocol.loading.BUILTIN", builtin)
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)

    with serving(lambda *_: completion("A")) as address:
        for words in commands(text.replace("http://localhost:8000", address)):
            start = next(place for place, word in enumerate(words) if word in PROGRAMS)
            assert words[0] != "accelerate" or Path(words[3]).is_file()
            extra = ("--dataloader_num_workers", 0) * words[start].startswith("train")
            extra += ("--reward_funcs", "scripts:token_sum") * (words[start] == "train_sdgrpo.py")
            call_with(PROGRAMS[words[start]], *words[start + 1 :], *extra)

    results = [json.loads(it.read_text()) for it in Path("runs").rglob("metrics.json")]
    assert len(results) == 23 and not any(it["failed"] for it in results)
    states = {it.parent: json.loads(it.read_text()) for it in Path("runs/ablations").glob("*/*/trainer_state.json")}
    assert len(states) == 9 and all(it["log_history"][0]["grad_norm"] > 0 for it in states.values())
    for folder in Path("runs/ablations").iterdir():
        assert sum(it["global_step"] for path, it in states.items() if path.parent == folder) == 4

    def measured(table, column):
        rows = csv.DictReader(Path(f"runs/tables/table{table}.csv").read_text().splitlines())
        return [row[column] for row in rows if row["Source"] == "measured"]

    assert measured(1, "Questions")[:3].count("6 / 5 / 7") == 1
    assert sorted(measured(2, "Frames")) == ["0†", "32", "32", "8", "8"]
    assert measured(3, "Questions").count("7 / 6") == 2
    assert measured(4, "Variant") == ["Joint end-to-end", "No verification", "No advantage decoupling", "Full method"]
    assert measured(5, "Variant") == ["No abstention incentive", "No anti-corruption penalty", "Full method"]
    assert len(list(Path("runs/tables").glob("figure[235].png"))) == 3
