import re
import shlex

import numpy as np
import pytest
from PIL import Image

from spotfit.report.history import History
from spotfit.report.page import report_page
from spotfit.runfolder.folder import RunFolder
from spotfit.runfolder.pull import pull_run
from tests.support import runs
from tests.support.pages import Page, answer, draw, stored_run


def grey(level, size=(48, 32)):
    return Image.new("L", size, level)


def shown(page):
    """Each picture's label and its grey, in the page's order."""
    return [(label, picture.getpixel((0, 0))[0]) for label, picture in page.images]


def test_every_step_and_prompt_is_shown_at_full_size_with_its_loss_and_command():
    steps, prompts = range(13), [f"prompt {number}" for number in range(11)]
    run = stored_run("run", {step: {"eval_loss": 1 + abs(step - 7)} for step in steps[1:]}, "data.validation=shards")
    for step in steps:
        for number, prompt in enumerate(prompts):
            draw(run, step, number, prompt, grey(step * 11 + number, (400, 16)))
    page = Page.of(run)
    assert shown(page) == [(f"Step {step}: prompt {n}", step * 11 + n) for step in steps for n in range(11)]
    assert {picture.size for _, picture in page.images} == {(400, 16)}
    assert re.search(r"Step 0\s+The model before training", page.text)
    assert "--step 0" not in page.text
    [command] = set(re.findall(r"Held-out loss 1 lowest: --step best\s*spotfit (.*?\d+)", page.text))
    assert command == "export --run runs/run --step 7"
    assert runs.invoke(*shlex.split(command)).stdout.strip() == "exports/run-step-7"


def test_an_open_picture_steps_to_the_nearest_of_its_prompt():
    run = stored_run("run", {1: {}, 2: {}, 3: {}})
    for step, prompts in {1: "ab", 2: "b", 3: "ba"}.items():
        for number, prompt in enumerate(prompts):
            draw(run, step, number, prompt, grey(ord(prompt)))
    page = Page.of(run)
    assert shown(page) == [(f"Step {step}: {text}", ord(text)) for step, text in ("1a", "1b", "2b", "3a", "3b")]
    assert page.links["r0-s1-p0"] == "r0-s1-p0-later"
    assert page.links["r0-s1-p0-later"] == page.links["r0-s3-p0-later"] == "r0-s3-p0-later"
    assert page.links["r0-s3-p1-earlier"] == "r0-s2-p1-earlier"
    assert {address[1:] for address in page.addresses if address.startswith("#")} <= page.links.keys()
    assert "no snapshot is marked as the best" in page.text
    assert "--step best" not in page.text


@pytest.mark.parametrize(
    ("starts", "second", "labels", "is_doubted"),
    [
        (1, None, ["Step 1: now", "Step 2: now"], False),
        (2, None, ["Step 1: now", "Step 2: now"], True),
        (2, "now", ["Step 1: Prompt 1, whose text was not recorded", "Step 2: now"], False),
    ],
)
def test_pictures_of_the_first_release_are_labelled_only_as_far_as_is_known(starts, second, labels, is_doubted):
    run = stored_run("run", {1: {}, 2: {}}, "preview.prompts=[now]", starts=starts)
    draw(run, 1, 0, None, grey(1))
    draw(run, 2, 0, second, grey(2))
    page = Page.of(run)
    assert (list(page.pictures), "Its prompt was not recorded" in page.text) == (labels, is_doubted)


def test_runs_stand_side_by_side_at_the_same_step_and_prompt():
    one, other = stored_run("one", {2: {}, 4: {}}), stored_run("other", {4: {}})
    for step in (2, 4):
        for number, prompt in enumerate("aab"):
            draw(one, step, number, prompt, grey(10 * step + number))
    draw(other, 4, 0, "b", grey(100))
    draw(other, 4, 1, "a", grey(101))
    page = Page.of(one, other)
    assert [level for _, level in shown(page)] == [20, 21, 22, 40, 101, 41, 42, 100]
    assert page.text.count("No preview at this step") == 4
    assert page.links["r0-s4-p2-run"] == "r1-s4-p2-run"


def test_every_reply_of_a_language_model_is_shown():
    run = stored_run("run", {step: {} for step in range(1, 11)})
    for step in range(1, 11):
        answer(run, step, 0, "Why?", f"Because {step}." if step > 1 else "")
    text = Page.of(run).text
    assert re.findall(r"Because (\d+)|reply is empty", text) == ["", *map(str, range(2, 11))]
    assert text.count("Why?") == 10


def test_what_is_reduced_or_unreadable_is_told_by_the_page_and_the_command(monkeypatch, caplog, tmp_path):
    monkeypatch.setattr("spotfit.report.picture_budget.MOST_BYTES", 12_000)
    run, noise = stored_run("run", {1: {}}), np.random.default_rng(0).integers(0, 255, (128, 256), np.uint8)
    for number in range(3):
        draw(run, 1, number, "noise", Image.fromarray(noise))
    (run / "samples/step-00000001-2.png").write_bytes(b"cut")
    page = Page.of(run)
    assert [picture.size for _, picture in page.images] == [(128, 64)] * 2
    for said in ("2 pictures are reduced to 50% of their width", "samples/step-00000001-2.png cannot be read"):
        assert said in page.text
        assert said in caplog.text

    (run / "report.html").write_bytes(whole := (tmp_path / "page.html").read_bytes())
    assert (pull_run(RunFolder(str(run)), tmp_path / "copy", everything=False) / "report.html").read_bytes() == whole


def test_a_page_written_in_haste_says_what_it_lacks_and_the_next_has_it():
    draw(run := stored_run("run", {1: {}}), 1, 0, "first", grey(1))
    history = History(RunFolder(str(run)))
    assert b"still lacks 1 preview" in report_page([history.read(seconds=0)])
    assert b"still lacks" not in report_page([history.read()])
    assert b"Step 1: first" in report_page([history.read(seconds=0)])
    draw(run, 1, 0, "drawn anew", grey(1))
    assert b"Step 1: drawn anew" in report_page([history.read()])
