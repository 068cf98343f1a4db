"""The stand-in as a fixture, with the user's side pointed at it, and a user of it."""

import pytest

from tests.support.runpod import RunPod
from tests.support.runpod.customer import Customer
from tests.support.stores import require
from tests.support.warm_commands import WarmCommands

IMPORTED = ("commands.request", "commands.status", "commands.down", "backends.runpod.runpod_backend")


@pytest.fixture
def runpod(gateway, tmp_path_factory, monkeypatch):
    stand_in = RunPod(gateway, tmp_path_factory.mktemp("runpod"))
    for name, value in stand_in.settings.items():
        monkeypatch.setenv(name, value)
    yield stand_in
    stand_in.close()


@pytest.fixture(scope="session")
def warm_commands():
    yield (commands := WarmCommands("spotfit.cli", [f"spotfit.{name}" for name in IMPORTED]))
    commands.close()


@pytest.fixture
def customer(runpod, warm_commands, monkeypatch):
    """Whatever else its test shows, no secret may leak, and no request may break the API's contract."""
    require("ssh")
    yield (user := Customer(runpod, warm_commands, monkeypatch))
    user.assert_nothing_leaked()
    assert not runpod.unknown
    assert not [call for call in runpod.calls if call.status in (405, 422)]
