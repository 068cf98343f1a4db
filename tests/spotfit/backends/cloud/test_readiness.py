"""What `--dry-run` and `doctor` say about a cloud account."""

import pytest

from spotfit.commands.doctor import examine
from spotfit.commands.request import checked_request
from spotfit.targets.target import Options
from tests.support import data, runs


def dry_run(*sets):
    checked_request(["train"], None, sets, "aws", Options(dry_run="out")).train()


def faults(*sets, on="aws"):
    return {check.name: check.message for check in examine(None, sets, on) if check.state == "fault"}


def test_without_a_login_a_dry_run_shows_machine_price_and_needs_and_what_it_could_not_check(capsys):
    runs.write_recipe()
    dry_run("compute.instance=g4dn.xlarge", "image.build=remote")
    said = capsys.readouterr().out
    for part in ("g4dn.xlarge (1 × T4)", "$0.53 an hour on demand", "L-3819A6DF", "4 vCPUs", "OpenTofu", "Not checked"):
        assert part in said
    assert "Docker" not in said


@pytest.mark.servers
def test_with_a_login_it_checks_the_account_and_still_makes_nothing(aws, capsys):
    dry_run(*aws.sets)
    said = capsys.readouterr().out
    assert "at $2.00 an hour" in said
    assert "Missing" not in said
    aws.gateway.quotas["L-3819A6DF"] = 0
    dry_run(*aws.sets)
    assert "ask for 4" in capsys.readouterr().out
    assert all(action.startswith(("Describe", "Simulate")) for action in aws.gateway.aws.actions)


@pytest.mark.servers
def test_doctor_lists_all_that_is_missing_at_once(aws, monkeypatch):
    assert not faults(*aws.sets)
    aws.gateway.quotas["L-3819A6DF"] = 0
    aws.gateway.aws.denied |= {"iam:PassRole", "ecr:PutImage"}
    monkeypatch.setenv("PATH", "/nowhere")
    found = faults(*aws.sets, "log.wandb=project", "data.source=gone")
    assert set(found) == {"opentofu", "ssh key", "rights", "target", "tokens", "data"}
    assert "ecr:PutImage, iam:PassRole" in found["rights"]
    assert "ask for 4" in found["target"]


@pytest.mark.parametrize(("build", "is_needed"), [("auto", False), ("remote", False), ("here", True)])
def test_doctor_needs_docker_for_a_cloud_only_if_the_image_is_built_here(build, is_needed):
    runs.write_recipe()
    data.shards("shards", [1])
    found = faults(f"image.build={build}")
    assert ("docker" in found, "aws login" in found["target"]) == (is_needed, True)
