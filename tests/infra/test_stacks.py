import gzip
import json
import os
import shutil
import subprocess
from datetime import datetime
from pathlib import Path

import pytest

from tests.support import runs
from tests.support.clouds import CLOUDS

HOSTILE = 'x"${file("/etc/passwd")}\nEND_OF_FILE\n$(touch pwned)'


def dry_run(cloud, *sets):
    runs.write_recipe()
    runs.invoke("build", "push", "train", "--on", cloud, "--dry-run", "out", sets=sets)
    return json.loads(Path("out/run/terraform.tfvars.json").read_text())


@pytest.mark.parametrize(("cloud", "limit"), [("azure", 65535), ("gcp", 256 << 10), ("aws", 16 << 10)])
def test_a_dry_run_needs_nothing_and_its_user_data_is_small_and_holds_no_secret(cloud, limit, gateway, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "SECRET")
    sets = [
        f"name={'é' * 100}",
        f"data.trigger={HOSTILE}",
        "compute.webhook=https://hooks.test/SECRET",
        "compute.spot=false",
    ]
    variables = dry_run(cloud, *sets)
    script = variables["boot_script"].encode()
    assert len(gzip.compress(script, 6) if cloud == "aws" else script) < limit - 2000  # room for a long key and more
    assert variables["spot"] is False
    assert not gateway.requests
    assert not Path(os.environ["HOME"], ".ssh").exists()
    assert not [
        path for path in Path("out").rglob("*.*") if any(text in path.read_text() for text in ("SECRET", "pwned"))
    ]


def test_azures_default_is_one_a100_in_westus3_and_the_budget_shortens_the_deadline():
    variables = dry_run("azure", "compute.budget_usd=6", "compute.price_per_hour=2")
    assert (variables["instance"], variables["region"], variables["spot"]) == (
        "Standard_NC24ads_A100_v4",
        "westus3",
        True,
    )
    start, deadline = (datetime.fromisoformat(variables[name]) for name in ("start", "deadline"))
    assert 3 * 3600 - 61 < (deadline - start).total_seconds() <= 3 * 3600


@pytest.mark.servers
@pytest.mark.parametrize("stack", ["base", "run"])
@pytest.mark.parametrize("cloud", CLOUDS)
def test_each_stack_is_valid_and_avoids_its_traps(real_tofu, cloud, stack):
    """The root of a dry run, so that the variables which Spotfit really gives are checked too."""
    dry_run(cloud)
    root = Path("out", stack)
    shutil.copytree(runs.ROOT / "infra" / cloud / stack / "tests", root / "tests")
    mocks = (root / "tests/traps.tftest.hcl").read_text().partition("\nvariables {")[0]
    (root / "tests/own.tftest.hcl").write_text(mocks + '\nrun "as_spotfit_fills_it" {\n  command = plan\n}\n')
    for command in (["tofu", "init"], ["tofu", "validate"], ["tofu", "test"], ["tflint"]):
        done = subprocess.run(command, cwd=root, capture_output=True, text=True)
        assert not done.returncode, done.stdout + done.stderr
        assert "undeclared variable" not in done.stdout + done.stderr
    shutil.rmtree(root / ".terraform")
