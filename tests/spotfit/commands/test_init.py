"""The GitHub workflow that `init --github` writes."""

import subprocess
from pathlib import Path

import pytest
import yaml

from tests.support import runs
from tests.support.clouds import CLOUDS
from tests.support.stores import require


@pytest.mark.parametrize("cloud", CLOUDS)
def test_the_github_workflow_logs_in_by_oidc_and_detaches(cloud):
    runs.invoke("init", "--github", "--on", cloud, "--out", "my: recipe.yaml")
    workflow = yaml.safe_load(Path(".github/workflows/train.yml").read_text())
    steps = workflow["jobs"]["train"]["steps"]
    assert workflow["permissions"]["id-token"] == "write"
    assert "rm -rf" in steps[0]["run"]
    assert steps[-1]["run"] == f'spotfit train --on {cloud} --recipe "$RECIPE" --yes --detach'
    assert Path(steps[-1]["env"]["RECIPE"]).exists()
    assert "already exists" in runs.invoke("init", "--github", ok=False).stderr


@pytest.mark.servers
@pytest.mark.parametrize("cloud", CLOUDS)
def test_the_github_workflow_passes_actionlint(cloud):
    require("actionlint")
    runs.invoke("init", "--github", "--on", cloud)
    assert subprocess.run(["actionlint", ".github/workflows/train.yml"]).returncode == 0
