"""The records keep the JSON that stored launches and running VMs have."""

import json

from spotfit.remote.launch_records import Control
from spotfit.remote.protocol import Download, Heartbeat, ImageBuild, Secrets, SupervisorJob
from spotfit.storage.store import Folder

STORED_JOB = {
    "job": {"token": ""},
    "env": {"SPOTFIT_IDENTITY": "s3"},
    "fetch": [{"key": "uploads/a", "path": "a", "sha256": "1"}, {"url": "https://hub/b", "path": "b", "sha256": "2"}],
    "build": {"folder": "control/@images/cpu-0", "dockerfile": "docker/Dockerfile", "arguments": {"FLAVOUR": "cpu"}},
}


def test_a_job_is_read_and_written_in_its_stored_form():
    job = SupervisorJob.from_dict(STORED_JOB)
    assert job.fetch == [Download("a", "1", key="uploads/a"), Download("b", "2", url="https://hub/b")]
    assert job.build == ImageBuild("control/@images/cpu-0", "docker/Dockerfile", {"FLAVOUR": "cpu"})
    assert json.loads(job.to_json()) == STORED_JOB
    job.build = None
    assert set(json.loads(job.to_json())) == {"job", "env", "fetch"}


def test_a_heartbeat_of_another_release_is_read_on_both_sides(tmp_path):
    stored = {"number": 1, "launch": 2, "started": 5.0, "beat": 9.0, "spend": 0.5, "warned_at": None, "new": [1]}
    (store := Folder(str(tmp_path))).write("control/run/vms/0001.json", json.dumps(stored).encode())
    wanted = Heartbeat(number=1, launch=2, started=5, beat=9, spend=0.5)
    assert Control(store, "run").vms() == [wanted]
    assert Heartbeat.from_dict(stored) == wanted


def test_secrets_do_not_show_in_a_message():
    secrets = Secrets({"HF_TOKEN": "hf_secret"}, {}, None)
    assert "hf_secret" not in f"{secrets} {secrets!r}"
    assert json.loads(secrets.to_json()) == {"env": {"HF_TOKEN": "hf_secret"}, "files": {}, "webhook": None}
