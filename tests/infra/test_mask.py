"""What the supervisor masks, and its log."""

import io
import random

import pytest

from infra.vm import journal, mask
from spotfit.remote.protocol import Heartbeat, Secrets, SupervisorJob
from tests.support.launches import LEAKS, SECRETS, SIGNED
from tests.support.vms import machine_of


@pytest.fixture
def machine(tmp_path):
    machine = machine_of("gcp", tmp_path)
    machine.mask.learn(Secrets(**SECRETS), SupervisorJob({"source": [SIGNED]}, {}, [], hidden=["PLANTEDflag"]))
    return machine


@pytest.mark.parametrize("leak", LEAKS)
def test_a_secret_is_masked_in_each_form(machine, leak):
    assert "PLANTED" not in machine.mask.cover(f"before {leak} after")


def test_what_only_travels_with_a_secret_stays_readable(machine):
    text = "a service_account reads https://data.test/a.tar and az://data@myaccount/b, signed on 2024-11-04"
    assert machine.mask.cover(text) == text


@pytest.mark.parametrize("separator", ["\n", "\r", "é"])
def test_no_cut_of_a_programs_output_halves_a_secret_or_loses_text(machine, monkeypatch, separator):
    dice = random.Random(0)
    for size in range(1, 80, 3):
        monkeypatch.setattr(mask, "PIECE_BYTES", size)
        text = separator.join(f"{leak} <{at}>" for at, leak in enumerate(dice.sample(LEAKS, len(LEAKS))))
        shown = "".join(machine.mask.pieces(io.BytesIO(text.encode())))
        assert "PLANTED" not in shown
        assert all(f"<{at}>" in shown for at in range(len(LEAKS)))
        assert "�" not in shown


def test_half_of_a_secret_is_masked_when_its_program_is_killed(machine):
    assert "".join(machine.mask.pieces(io.BytesIO(b"token hf_PLANTED_ve"))) == "token [secret]\n"


def test_the_cut_of_a_commands_error_does_not_halve_a_secret(machine):
    with pytest.raises(OSError, match=r"failed: \[secret\]") as raised:
        machine.run("sh", "-c", "echo $SAID; exit 1", SAID=LEAKS[0] + "." * 382)
    assert "PLANTED" not in str(raised.value)


def test_a_long_outage_bounds_the_ram_and_the_gap_is_said(machine, monkeypatch):
    monkeypatch.setattr(journal, "PART_CHARACTERS", 10)
    for number in range(1000):
        machine.journal.write(f"line {number:09}\n")
    heartbeat, parts = Heartbeat(), []
    machine.journal.ship(heartbeat, parts.append)
    assert len(parts) == heartbeat.log_part + 1 == journal.MOST_PARTS
    assert (parts[0], parts[-1]) == (b"line 000000000\n", b"line 000000999\n")
    assert b"left out" in parts[1]
    assert machine.log_file.read_text().count("\n") == 1000
