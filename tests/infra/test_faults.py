"""The real supervisor through restarts, full disks and outages: first each alone, and then in seeded orders."""

import json
import os
import random
import re
import signal
import time
from pathlib import Path

import pytest

from spotfit.remote.launch_records import Group
from spotfit.remote.protocol import SSH_PROVIDER
from spotfit.remote.remote_run import RemoteRun
from spotfit.storage.store import open_store
from tests.support import data, runs
from tests.support.launches import BUCKET, GROUP, LEAKS, PROVIDERS, SECRET_STORE, Life
from tests.support.vms import STEP, UNTIL_NOTICE

OS_DISK, EVERY_DISK = 300, 0
"""The bytes that a file may have. The first is too few for the log and the heartbeat, but enough for the scratch."""


@pytest.fixture
def life(gateway, request):
    yield (started := Life(gateway, getattr(request, "param", "gcp")))
    started.close()


def asked(life, pattern, times):
    """Waits for this many more requests."""
    start = len(life.gateway.requests)
    runs.wait_for(lambda: sum(bool(re.search(pattern, line)) for line in life.gateway.requests[start:]) >= times, 60)


def test_a_restart_sends_the_rest_of_the_log_and_no_secret_even_while_they_cannot_be_fetched(life):
    vm = life.boot(f"cat {life.leaks}; n=1; {STEP}; until [ -f {life.leaks}.go ]; do sleep 0.05; done; exit 1")
    runs.wait_for(lambda: "--token [secret]" in life.log(), 60)
    seen = life.log()
    vm.kill()
    assert "PLANTED" not in vm.log()
    with (vm.home / "log").open("a") as log:  # as cron does with a traceback
        log.write(f"unsent {LEAKS[0]}\n")
    life.gateway.refusals[SECRET_STORE] = 503
    vm.start()
    asked(life, "upload", 3)
    life.gateway.refusals.clear()
    runs.wait_for(lambda: "unsent [secret]" in life.log(), 60)
    (vm.home / "log").unlink()
    Path(f"{life.leaks}.go").touch()
    assert life.ending() == ("failed", "failure")
    assert life.log().startswith(seen)
    assert life.log().count("--token [secret]") == 2
    assert life.stored("ends/0001")["reason"].endswith("--token [secret]")
    assert not life.stored("vms/0002")


def test_text_in_the_trainers_report_stays_out_of_the_heartbeat(life):
    life.boot(f'n="1, \\"activity\\": \\"$HF_TOKEN\\""; {STEP}')
    assert life.ending() == ("finished", "success")
    assert life.stored("vms/0001")["progress"] == {"step": 1}


@pytest.mark.parametrize("room", [OS_DISK, EVERY_DISK])
def test_with_a_full_disk_it_hears_down_lets_the_trainer_save_and_writes_the_marker(life, room):
    vm = life.boot(f"cat {life.leaks}; {UNTIL_NOTICE}", {"reserve_seconds": 60})
    runs.wait_for(vm.step, 60)
    vm.fill_disk(room)
    life.ask_down()
    assert life.ending() == ("interrupted", "down")
    assert "saved on" in life.log()
    assert "saved on" not in vm.log()
    assert life.events() == ["down"]


def test_a_disk_that_was_always_full_survives_a_restart_and_the_vm_is_counted_once(life):
    vm = life.boot(UNTIL_NOTICE, room=OS_DISK)
    runs.wait_for(lambda: life.stored("vms/0001").get("progress"), 60)
    vm.kill()
    vm.room = EVERY_DISK
    life.ask_down()
    vm.start()
    assert life.ending() == ("interrupted", "down")
    assert not life.stored("vms/0002")
    assert not list(vm.root.glob("mnt/*/spotfit-control/*"))


def test_a_reboot_with_a_full_disk_leaves_the_supervisor_whole(life):
    vm = life.boot(UNTIL_NOTICE)
    runs.wait_for(vm.step, 60)
    vm.kill()
    vm.room = EVERY_DISK
    life.ask_down()
    vm.boot(life.script, is_limited=True)  # GCP runs it at each boot
    assert life.ending() == ("interrupted", "down")


def test_a_marker_waits_out_an_outage_and_a_restart(life):
    life.put("runs/run/status.json", b'{"state": "running"}')
    vm = life.boot(f"n=1; {STEP}; until [ -f {life.leaks}.go ]; do sleep 0.05; done; exit 1", pace=0.05)
    runs.wait_for(vm.step, 60)
    life.gateway.refusals[BUCKET] = 503
    Path(f"{life.leaks}.go").touch()
    asked(life, "/ends/", 2)
    vm.kill()
    vm.start()
    asked(life, BUCKET, 20)
    life.gateway.refusals.clear()
    assert (life.ending(), life.marked_in_time, life.starts()) == (("failed", "failure"), True, 1)
    assert json.loads(life.objects()["runs/run/status.json"])["state"] == "failed"
    assert life.events() == ["failure"]


def test_a_budget_is_not_spent_on_waiting_for_the_bucket_and_the_marker_follows_if_it_can(life):
    life.gateway.refusals |= {BUCKET: 503, GROUP: 503}
    life.boot(limits={"budget_usd": 0.001}, pace=0.05)
    asked(life, "resize", 1)
    del life.gateway.refusals[BUCKET]
    runs.wait_for(lambda: life.stored("ends/0001"), 60)
    life.gateway.refusals.clear()
    assert (life.ending(), life.starts(), life.events()) == (("interrupted", "budget"), 0, ["budget"])


def test_an_ending_in_only_a_heartbeat_counts_for_a_replacement_and_for_status(life):
    class Watched(RemoteRun):
        group = remove = log_in = lambda _: Group(wanted=0)

    ended = json.dumps({"launch": 1, "spend": 1, "ending": {"state": "finished", "cause": "success", "time": 5}})
    store = open_store(str(data.files("copy", {"control/run/vms/0001.json": ended}).absolute()))
    assert Watched(life.launch, store).describe()["state"] == "finished"
    life.put("control/run/vms/0001.json", ended.encode())
    life.boot()
    assert (life.ending(), life.starts(), life.events()) == (("finished", "success"), 0, ["success"])


def test_a_late_vm_that_reaches_a_limit_leaves_a_finished_run_finished(life):
    life.put("control/run/ends/0001.json", b'{"state": "finished", "cause": "success"}')
    life.put("runs/run/status.json", status := b'{"state": "finished"}')
    life.boot(limits={"deadline": 1})
    assert (life.ending(), life.objects()["runs/run/status.json"], life.events()) == (
        ("finished", "success"),
        status,
        [],
    )


class Storm:
    """Causes faults at random, and plays systemd and the group, which start a supervisor again."""

    def __init__(self, life, seed):
        self.life, self.random, self.refusals = life, random.Random(seed), life.gateway.refusals
        self.goal = self.random.choice(["success", "failure", "down", "deadline", "budget"])
        self.orders = data.files("orders", {"steps": ""}).absolute()
        self.boots, self.was_leaving, self.is_endless = 0, False, False
        self.outage_began = self.calm_at = None
        self.limits = {"reserve_seconds": 30}
        if self.goal == "deadline":
            self.limits["deadline"] = time.time() + 33
        elif self.goal == "budget":  # a dollar a second
            self.limits |= {"price_per_hour": 3600, "budget_usd": 33}
        self.new_vm()

    def new_vm(self):
        orders = self.orders
        trainer = f"""cat {self.life.leaks}
            while [ ! -f {orders}/exit ]; do
                echo >>{orders}/steps; n=$(wc -l <{orders}/steps); {STEP}; echo "step $n $HF_TOKEN"
                [ -f "$SPOTFIT_STOP_FILE" ] && exit 75
                [ -f {orders}/crash ] && rm {orders}/crash && printf "$HF_TOKEN" | head -c 14 && kill -9 $$
                sleep 0.05
            done; cat {self.life.leaks}; exit $(cat {orders}/exit)"""
        self.vm, self.boots = self.life.boot(trainer, self.limits, uptime=0), self.boots + 1

    def reach_goal(self):
        if self.goal == "down":
            self.life.ask_down()
        elif self.goal in ("success", "failure"):
            (self.orders / "new").write_text("0" if self.goal == "success" else "1")
            (self.orders / "new").rename(self.orders / "exit")

    def restart(self):
        if self.vm.process.poll() is None:
            self.vm.kill()
            self.vm.start()

    def reboot(self):
        self.was_leaving = True
        self.vm.shut_down()
        if self.life.is_wanted():
            self.boots += 1
            self.vm.boot(self.life.script)

    def evict(self):
        self.was_leaving, self.life.gateway.event = True, "Preempt"
        self.pause()
        self.lose_vm()

    def lose_vm(self):
        self.was_leaving = True
        self.vm.kill()
        self.life.gateway.event = None
        if self.life.is_wanted():
            self.new_vm()

    def crash_trainer(self):
        (self.orders / "crash").touch()

    def fill_disk(self):
        rooms = [OS_DISK, EVERY_DISK] if self.life.provider != SSH_PROVIDER else [1000]  # its bucket is on that disk
        self.vm.fill_disk(self.random.choice(rooms))

    def free_disk(self):
        self.vm.fill_disk(None)

    def lose_replies(self):
        self.life.lost_replies += 3

    def toggle(self, service):
        if not self.refusals.pop(service, None):
            self.refusals[service] = self.random.choice([403, 500, 503])
            if service != GROUP:
                self.outage_began = self.outage_began or time.time()

    def toggle_bucket(self):
        self.toggle(BUCKET)

    def toggle_secrets(self):
        self.toggle(SECRET_STORE)

    def toggle_group(self):
        self.toggle(GROUP)

    def pause(self):
        time.sleep(self.random.choice([0, 0.05, 0.2, 0.5, 1]))

    def blow(self):
        faults = [self.restart, self.restart, self.reboot, self.crash_trainer, self.fill_disk, self.free_disk]
        if self.life.provider != SSH_PROVIDER:
            faults += [self.evict, self.lose_vm, self.lose_replies, self.toggle_secrets, self.toggle_group]
            faults += [self.toggle_bucket] * 3
        order = self.random.choices(faults, k=8)
        order.insert(self.random.randrange(3, 9), self.reach_goal)
        print(self.life.provider, self.goal, [each.__name__ for each in order])
        if self.random.random() < 0.7:
            runs.wait_for(self.vm.step if self.goal not in ("deadline", "budget") else self.vm.log, 60)
        for fault in order:
            self.pause()
            fault()
        self.pause()
        # Without its bucket, a VM cannot hear `down`.
        self.is_endless = BUCKET in self.refusals and self.goal != "down" and self.random.random() < 0.3
        for service in {SECRET_STORE, GROUP} | (set() if self.is_endless else {BUCKET}):
            self.refusals.pop(service, None)
        self.calm_at = time.time()
        if self.life.provider == SSH_PROVIDER:
            self.free_disk()


SEEDS = range(*map(int, os.environ.get("FAULT_SEEDS", "0:6").split(":")))


@pytest.mark.slow
@pytest.mark.parametrize(("life", "seed"), [(PROVIDERS[seed % 4], seed) for seed in SEEDS], indirect=["life"])
def test_in_any_order_of_faults_no_secret_gets_out_the_group_ends_and_the_marker_is_right(life, seed):
    """A seed fixes the order, but not the moments, so each assertion must hold at any speed.

    FAULT_SEEDS=6:200 runs more of them.
    """
    storm = Storm(life, seed)
    storm.blow()
    if storm.vm.process.poll() in (-signal.SIGKILL, -signal.SIGTERM):  # it was lost after its group had ended
        storm.vm.process.returncode = 0
    state, cause = life.ending()
    print("Ended:", storm.goal, cause, life.stored("ends/0001").get("reason", "")[:30])

    waited = life.emptied_at and storm.outage_began and life.emptied_at - storm.outage_began > 0.6
    if life.provider != SSH_PROVIDER and not life.marked_in_time:
        assert waited or storm.was_leaving or storm.goal in ("deadline", "budget")
    if not state:
        assert storm.is_endless or (life.emptied_at and life.emptied_at < storm.calm_at)
    elif cause != storm.goal or (cause == "failure" and "[secret]" not in life.stored("ends/0001")["reason"]):
        reason = life.stored("ends/0001")["reason"]
        has_outlasted_the_boot = storm.outage_began and storm.calm_at - storm.outage_began > 6
        is_disk_or_crashes = re.search("File too large|No usable temporary|starts in a row", reason)
        assert is_disk_or_crashes or (has_outlasted_the_boot and "HTTP Error" in reason), life.log()
        assert state == "failed"
    else:
        assert state == {"success": "finished", "failure": "failed"}.get(cause, "interrupted")

    markers = [json.loads(content)["cause"] for name, content in life.written if "/ends/" in name]
    assert len(set(markers)) <= 1
    spends = {}
    for name, content in life.written:
        if "/vms/" in name:
            assert json.loads(content)["spend"] >= spends.get(name, 0)
            spends[name] = json.loads(content)["spend"]
        elif "/logs/" in name:  # whoever follows the log has printed the last version
            assert life.objects()[name].startswith(content)
    assert sum("/vms/" in name for name in life.objects()) <= storm.boots
