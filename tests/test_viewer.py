"""Rollouts in notebooks and in the page, which is opened in Chromium."""

import os
import shutil
from dataclasses import replace
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient
from playwright.sync_api import sync_playwright
from scripts import Script, answer, call, call_with, refusal, varied_turns

from reflect_r1 import load_rollouts
from reflect_r1.cli.main import main
from reflect_r1.protocol.records import write_rollouts
from reflect_r1.protocol.rewards import score_rollout
from reflect_r1.rollout.loop import roll_out

HOSTILE = "</template></script><script>document.title='hacked'</script><img src=//x onerror=alert(1)>{{7*7}}"


def turns(rollout):
    """Over a group: right throughout; fixed after abstaining; malformed; broken."""
    if rollout.question.id == "q1" and rollout.index == 0:
        first = [call(HOSTILE, query=HOSTILE, start_time=1.5, end_time=4.5), answer("A", HOSTILE)]
        return varied_turns(rollout) | {"intuition": first, "verification": [answer("A", HOSTILE)]}
    return varied_turns(rollout)


@pytest.fixture
def run(protocol, library, questions, tmp_path):
    """Three steps of two groups of four."""
    (tmp_path / "videos").mkdir()
    asked = [replace(it, video=str(shutil.copy(it.video, tmp_path / "videos"))) for it in questions]
    asked[1] = replace(asked[1], question=HOSTILE, options=(HOSTILE, "b", "c"), tags={"evidence": [[3, 4]]})
    rollouts = roll_out(asked, protocol, Script(turns), library, group_size=4)
    for rollout in rollouts:
        score_rollout(rollout, protocol)
        for record in rollout.stages.values():
            record.advantage = 0.75
    with open(tmp_path / "rollouts.jsonl", "w") as file:
        write_rollouts((replace(it, step=step) for step in range(3) for it in rollouts), file)
    return tmp_path


@pytest.fixture(scope="module")
def browser():
    path = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("google-chrome")
    if not path:
        pytest.skip("needs Chromium on PATH, or named by CHROMIUM")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-quic"])


@pytest.fixture
def opened(browser, run):
    """Writes the page and opens it. No page may raise an error or ask for anything."""
    problems, page = [], browser.new_page()
    page.on("pageerror", lambda error: problems.append(error))
    page.on("console", lambda message: problems.append(message.text))
    page.on("request", lambda it: it.url.startswith(("file:", "data:")) or problems.append(it.url))

    def show(*flags):
        call_with(main, "view", run, "--output", run / "page.html", "--overwrite", *flags)
        page.goto((run / "page.html").as_uri())
        return page

    yield show
    page.close()
    assert problems == []


def test_filters_groups_and_the_table(run):
    def places(**filters):
        return [it.index for it in load_rollouts(run, step=1, **filters)][:4]

    assert [places(fixed=True), places(broken=True), places(abstained=True)] == [[1, 1], [3, 3], [1, 1]]
    assert places(malformed=True) == [2, 2] and places(right=False, malformed=False) == [3, 3]
    rollouts = load_rollouts(run / "rollouts.jsonl")
    assert len(rollouts.filter(step=range(2))[2:].filter(fixed=False)) == 11
    assert [len(it) for it in rollouts.groups()] == [4] * 6
    with pytest.raises(TypeError, match="no filter 'fix'"):
        rollouts.filter(fix=True)
    table = rollouts.to_dataframe()
    assert table.groupby("step")["fixed"].sum().tolist() == [2] * 3
    assert table["verification/rewards/accuracy"][:4].tolist() == [1, 0, -1, -1]


def test_a_running_job_can_be_read_but_a_damaged_file_is_named(run, capsys, caplog):
    text = (run / "rollouts.jsonl").read_text()
    (run / "rollouts.jsonl").write_text(text[:-30])
    assert len(load_rollouts(run)) == 23 and "line 24: is not whole" in caplog.text
    (run / "rollouts.jsonl").write_text(text[:-30] + "\n")
    assert "rollouts.jsonl, line 24" in refusal(capsys, main, "view", run, "--output", run / "a.html")


def test_the_page_shows_frames_searches_and_rewards(opened):
    page = opened()
    first = page.locator("details[open]")
    assert first.locator("section header b").all_inner_texts() == ["intuition", "verification", "arbitration"]
    page.wait_for_function("() => [...document.images].filter(it => it.naturalWidth == 84).length == 4")
    assert all(words in first.inner_text() for words in ('query="b", start_time=3', "tag 1.00", "advantage +0.75"))
    searched = first.locator(".timeline .stage2 rect")  # from 3 s of 6
    assert (searched.get_attribute("x"), searched.get_attribute("width")) == ("50.0", "50.0")
    assert page.locator(".charts polyline").count() == 9 and "intuition\n50.0%" in page.locator(".figures").inner_text()
    page.locator("summary").nth(1).click()
    page.wait_for_selector("details[open] .problem:has-text('end_time is before start_time')")


def test_a_labelled_moment_shows_on_the_timeline(run):
    rollout = load_rollouts(run)[0]
    rollout.question = replace(rollout.question, tags={"evidence": [[1.5, 1.5]]})
    assert '<rect x="25.0" width="0.5"' in rollout._repr_html_()


def test_the_page_filters(opened):
    page = opened()
    page.select_option("[name=kind]", "fixed")
    assert page.locator("output").inner_text() == "6 of 24" and page.locator("summary .fixed").count() == 6
    page.fill("[name=first]", "2")
    assert page.locator("details").count() == 2
    page.select_option("[name=kind]", "")
    page.fill("[name=words]", "Other Words")
    assert page.locator("summary .broken").count() == page.locator("details").count() == 2
    assert "lists 4 of the 24" in opened("--step", 1, "--limit", 4).inner_text("body")


def test_text_stays_text_and_fits_a_phone(opened, run):
    page = opened()
    page.set_viewport_size({"width": 360, "height": 700})
    page.fill("[name=words]", "hacked")
    shown = page.locator("article").first.inner_text()
    assert shown.count(HOSTILE) == 9 and "hacked" not in page.title() and page.locator("main script").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") == 360

    # A notebook has no policy that would block a script.
    rollouts = load_rollouts(run)
    for it in (rollouts, rollouts.groups()[1], rollouts[4]):
        page.goto("about:blank")
        page.set_content(it._repr_html_())
        assert page.title() == "" and HOSTILE in page.inner_text("body") and page.locator("script").count() == 0
        assert page.locator("img").count() == page.locator("img[src^='data:image']").count() > 0


def test_moved_videos_leave_the_text_and_can_be_found_again(opened, run):
    (run / "videos").rename(run / "elsewhere")
    page = opened()
    assert "2 video(s) have moved" in page.inner_text("body") and "What falls?" in page.inner_text("main")
    assert page.locator("img").count() == 0 and "has moved" in load_rollouts(run)[0]._repr_html_()
    assert opened("--video_root", run / "elsewhere").locator("img").count() == 4


def test_the_notebook_runs(run):
    notebook = nbformat.read("notebooks/inspect_rollouts.ipynb", 4)
    notebook.cells[1].source = f"RUN = {str(run)!r}"
    NotebookClient(notebook, timeout=200, resources={"metadata": {"path": Path("notebooks")}}).execute()
    shown = [cell.outputs[-1].data for cell in notebook.cells[2:] if cell.cell_type == "code"]
    assert ["<img" in it["text/html"] for it in shown] == [True] * 4 + [False]
    assert shown[0]["text/plain"] == "<Rollouts: 24 rollouts>" and "<table" in shown[-1]["text/html"]
