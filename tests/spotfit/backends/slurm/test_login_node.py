"""What `--on slurm` finds on a login node, and does there before it queues a job. Slurm and enroot are stand-ins."""

import json
import os
from pathlib import Path

import pytest

from spotfit.errors import SpotfitError
from spotfit.remote.launch_records import Launch
from spotfit.remote.protocol import Secrets
from spotfit.targets.slurm import Slurm, SlurmOrder
from spotfit.targets.target import Options
from tests.support import data, runs

PROGRAMS = {
    "sbatch": '#!/bin/sh\ncp "$2" queued && echo 7\n',
    "squeue": "#!/bin/sh\n",
    "sinfo": '#!/bin/sh\n[ "$2" != "--partition=$PARTITION" ] || echo "$PARTITION up infinite 2 idle"\n',
    "srun": "#!/bin/sh\necho --container-image\n",
    # It makes its folders first, by default under /run. It takes a private registry's login from one file.
    "enroot": """#!/bin/sh
[ "$1 $2" = "import --output" ] && mkdir -p "${ENROOT_RUNTIME_PATH:?cannot create /run/enroot}" || exit 1
grep -qs "^machine ghcr.io login " "$HOME/.config/enroot/.credentials" || { echo "[ERROR] returned 401" >&2; exit 1; }
echo "$4" >>"$3"
""",
}


@pytest.fixture(autouse=True)
def _login_node(monkeypatch):
    for path in data.files("programs", PROGRAMS).iterdir():
        path.chmod(0o755)
    monkeypatch.setenv("PATH", f"{os.path.abspath('programs')}:{os.environ['PATH']}")
    data.shards("shards", [2])


@pytest.fixture
def a4(monkeypatch):
    """Of the blueprint's four mounts, its login node has one."""

    def mount(bucket, partition="a4high"):
        Path("mounts").write_text(f"10.0.0.2:/nfsshare /home nfs rw\n{bucket} /gcs fuse.gcsfuse rw\n")
        monkeypatch.setenv("SPOTFIT_MOUNTS", os.path.abspath("mounts"))
        monkeypatch.setenv("PARTITION", partition)

    return mount


def target(*settings):
    recipe = runs.recipe(f"slurm.folder={Path.cwd()}/there", *settings)
    return Slurm(recipe, ["train"], Options(detach=True))


def test_an_a4_cluster_is_known_by_its_login_nodes_one_mount(a4):
    a4("b-1f")
    paths = target().paths
    assert (paths.recipe.output, paths.location) == ("/gcs-checkpoints/spotfit/runs", "gs://b-1f/spotfit/runs/run")
    a4("b-1f", partition="debug")
    assert not target().paths.location.startswith("gs://")


@pytest.mark.servers
@pytest.mark.parametrize("bucket", ["gs"], indirect=True)
def test_on_an_a4_cluster_data_may_be_on_the_nodes_mounts_and_a_run_in_home_is_not_begun_again(a4, bucket):
    a4(bucket.removeprefix("gs://"))
    (slurm := target("data.source=/gcs-training-data/000.tar")).check()
    home = data.files("home", {"run/status.json": json.dumps({"state": "interrupted", "step": 9})}).absolute()
    about = {"name": "run", "number": 1, "recipe_digest": "", "created": 0, "ended": 1, "where": "Slurm"}
    slurm.login.record(Launch(run_location=f"{home}/run", **about))
    with pytest.raises(SpotfitError, match=f"cp -r {home}/run /gcs/spotfit/runs/"):
        target().check()


def test_the_image_is_imported_once_before_the_job_is_queued_and_a_private_registry_stops_that(gateway):
    def submit():
        slurm = target("image.name=ghcr.io/me/spotfit:cuda")
        slurm.work = SlurmOrder([], Secrets({}, {}, None))
        slurm.train()

    with pytest.raises(SpotfitError, match=r"returned 401\n.*\.credentials.*machine ghcr.io login"):
        submit()
    assert not Path("queued").exists()
    data.files(Path.home(), {".config/enroot/.credentials": "machine ghcr.io login me password mine"})
    submit()
    Path.home().joinpath(".config/enroot/.credentials").unlink()
    submit()
    (image,) = Path("there/images").absolute().glob("*.sqsh")
    assert image.read_text() == "docker://ghcr.io#me/spotfit:cuda\n"
    assert f"--container-image={image} " in Path("queued").read_text()


def test_a_remote_build_means_a_native_run_and_is_refused_with_a_container():
    settings = ("image.registry=ghcr.io/me", "image.build=remote")
    assert (target(settings[0]).container, target(*settings).container) == ("pyxis", "native")
    with pytest.raises(SpotfitError, match="cannot build"):
        target(*settings, "slurm.container=pyxis").check()
