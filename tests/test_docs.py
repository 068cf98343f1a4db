"""The manual says what the product does."""

import re
import shlex
import subprocess
from pathlib import Path

import pytest
import yaml
from invoke.parser import Parser

from spotfit.cli import all_tasks
from spotfit.recipe.messages import all_keys
from spotfit.reference import PAGES
from tests.support import data, runs
from tests.support.runs import ROOT

MANUAL = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", page.read_text())


def commands(page, *programs):
    joined = (block.replace("\\\n", " ") for block in blocks(page, "sh"))
    lines = (shlex.split(line, comments=True) for block in joined for line in block.splitlines())
    return [words for words in lines if words and words[0] in programs]


@pytest.mark.parametrize("page", PAGES)
def test_the_reference_is_current(page):
    assert (ROOT / "docs" / page).read_text() == PAGES[page](), "run `make docs`"


def test_links_lead_to_files_and_headings_that_exist():
    for page in MANUAL:
        for file, anchor in re.findall(r'(?:\]\(|src=")(?!https:)([^)#"]*)#?([^)"]*)', page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), f"{page.name}: {file}"
            if anchor:
                headings = re.findall(r"(?m)^#+ (.*)", target.read_text().lower())
                assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings], page.name


def test_the_source_files_that_the_manual_names_exist():
    pattern = r"`((?:spotfit|train|tests|infra|docker|patches)/[\w./-]*)`"
    named = {path for page in MANUAL for path in re.findall(pattern, page.read_text())}
    assert len(named) > 30
    assert [path for path in named if not (ROOT / path).exists()] == []


def test_every_command_and_recipe_key_in_the_manual_exists():
    keys, found = {key for key, _ in all_keys()}, 0
    for page in MANUAL:
        quoted = re.findall(r"`((?:invoke|spotfit) [a-z][^`]*)`", page.read_text())
        for words in [*commands(page, "invoke"), *map(shlex.split, quoted)]:
            found += len(Parser(all_tasks().to_contexts()).parse_argv(words[1:]))
        named = r"\b(?:data|train|compute|checkpoint|image|preview|slurm|cluster|sd3|script)\.(?!\d)[a-z_\d.]*[a-z\d]"
        for key in re.findall(rf"(?:`|--set )({named})", page.read_text()):
            assert key in keys or any(each.startswith(f"{key}.") for each in keys), f"{page.name}: {key}"
    assert found > 50


def test_the_messages_that_troubleshooting_quotes_are_the_products():
    source = "".join(path.read_text() for package in ("spotfit", "train") for path in (ROOT / package).rglob("*.py"))
    symptoms = "".join(re.findall(r"(?m)^\| ([^|]*)", (ROOT / "docs/troubleshooting.md").read_text()))
    quoted = re.findall(r"`([^`]+)`", symptoms)
    assert len(quoted) > 10
    assert [message for message in quoted if message not in source] == []


def test_make_has_the_readmes_targets():
    said = [subprocess.check_output([*words, "--dry-run"], cwd=ROOT) for words in commands(MANUAL[0], "make")]
    assert b"invoke train --recipe recipes/demo.yaml" in said[0]
    assert b"pytest" in said[1]


@pytest.mark.slow
def test_the_readmes_commands_lead_from_photos_to_a_lora_that_diffusers_loads(engine):
    """With the tiny model on the CPU in place of the real one on a GPU."""
    from train.diffusion.families.flux2.tiny_flux2 import tiny_model

    data.files("photos", {f"IMG_{number}.JPG": data.picture(number, (80, 60)) for number in range(8)})
    for words in commands(MANUAL[0], "invoke"):
        runs.invoke(*words[1:])
        if words[1] == "init":
            recipe = yaml.safe_load(Path("spotfit.yaml").read_text())
            named, recipe["model"], recipe["compute"]["gpu"] = recipe["model"], str(tiny_model()), "none"
            recipe["data"]["resolution"], recipe["train"]["steps"], recipe["preview"]["steps"] = 32, 3, 1
            Path("spotfit.yaml").write_text(yaml.safe_dump(recipe))
    exec(blocks(MANUAL[0], "python")[0].replace(named, str(tiny_model())), names := {})
    assert names["pipeline"].get_active_adapters()
    assert "Loss" in Path("runs/my-lora/report.html").read_text()
