"""Google's Cluster Toolkit at one release, and the deployment file that fills in its A4 High blueprints."""

import io
import os
import platform
import shutil
import subprocess
import zipfile
from pathlib import Path
from typing import Any

import requests
import yaml

from spotfit.backends.a4.blueprints import BUCKET_MODULE, adapted
from spotfit.console import log
from spotfit.errors import SpotfitError
from spotfit.paths import cache_folder
from spotfit.recipe.schema import Cluster, Recipe
from spotfit.storage.files import HTTP_TIMEOUT
from spotfit.storage.locks import locked
from spotfit.storage.rest import routed
from spotfit.storage.retry import with_retries

RELEASE = "v1.95.0"
EXAMPLES = "examples/machine-learning/a4-highgpu-8g"
BLUEPRINTS = {"slurm": "a4high-slurm-blueprint.yaml", "vms": "a4high-vm.yaml"}
IMAGE_GROUP, STORAGE_GROUP, NODES_GROUP = "image", "cluster-env", "cluster"
# Terraform's groups in the order of their making. The last has the machines.
GROUPS = {"slurm": ("image-env", STORAGE_GROUP, NODES_GROUP), "vms": ("primary",)}
PROGRAMS = ("terraform", "packer", "gcloud")  # it looks for packer even where it builds no image


def deployment(recipe: Recipe, project: str, state_bucket: str) -> dict[str, Any]:
    """The content of the deployment file. A `cluster` section that the blueprint cannot take is an error."""
    cluster, size = recipe.cluster, recipe.compute.nodes
    if not cluster.zone:
        raise SpotfitError("cluster.zone is missing.\nName a zone that has A4 High machines, as in us-central1-b.")
    chosen = [name for name in ("reservation", "spot", "flex_start") if getattr(cluster, name)]
    if len(chosen) != 1:
        raise SpotfitError(
            f"The recipe sets {' and '.join(f'cluster.{name}' for name in chosen) or 'no kind of capacity'}.\n"
            "Set exactly one of cluster.reservation, cluster.spot and cluster.flex_start."
        )
    variables: dict[str, Any] = {
        "project_id": project,
        "deployment_name": cluster.name,
        "region": cluster.zone[:-2],
        "zone": cluster.zone,
    }
    if cluster.blueprint == "slurm":
        names = {
            "reservation": "a4h_reservation_name",
            "spot": "a4h_enable_spot_vm",
            "flex_start": "a4h_dws_flex_enabled",
        }
        variables |= {"a4h_cluster_size": size, names[chosen[0]]: getattr(cluster, chosen[0])}
    elif cluster.flex_start:
        raise SpotfitError(
            "cluster.flex_start is not in the toolkit's blueprint for plain VMs.\nSet cluster.blueprint to slurm."
        )
    else:
        model = "SPOT" if cluster.spot else "RESERVATION_BOUND"
        variables |= {
            "number_of_vms": size,
            "a4h_reservation_name": cluster.reservation or "",
            "a4h_provisioning_model": model,
        }
    return {"terraform_backend_defaults": {"type": "gcs", "configuration": {"bucket": state_bucket}}, "vars": variables}


def write_deployment(settings: dict[str, Any], folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / "deployment.yaml"
    path.write_text(yaml.safe_dump(settings, sort_keys=False))
    return path


def _bundle() -> Path:
    """The folder of the toolkit's release, which is fetched into the cache the first time."""
    if named := os.environ.get("SPOTFIT_TOOLKIT"):
        return Path(named).absolute()
    system = "mac" if platform.system() == "Darwin" else "linux"
    machine = "arm64" if platform.machine().lower() in ("arm64", "aarch64") else "amd64"
    url = f"https://github.com/GoogleCloudPlatform/cluster-toolkit/releases/download/{RELEASE}/gcluster_bundle_{system}_{machine}.zip"

    def fetch() -> bytes:
        reply = requests.get(routed(url), timeout=HTTP_TIMEOUT)
        reply.raise_for_status()
        return reply.content

    folder = cache_folder() / f"cluster-toolkit-{RELEASE}"
    with locked(folder.with_suffix(".lock")):
        if not (folder / "ready").exists():
            log.info("Fetching Cluster Toolkit %s.", RELEASE)
            try:
                zipfile.ZipFile(io.BytesIO(with_retries(url, fetch))).extractall(folder)
            except (FileNotFoundError, zipfile.BadZipFile):
                raise SpotfitError(
                    f"{url} cannot be fetched.\nUnpack that release, and name it in SPOTFIT_TOOLKIT."
                ) from None
            (folder / "gcluster").chmod(0o755)
            (folder / "ready").touch()
    return folder


def check_programs() -> None:
    if absent := [program for program in PROGRAMS if not shutil.which(program)]:
        raise SpotfitError(f"Cluster Toolkit needs {', '.join(absent)}, which the PATH lacks.\nInstall that.")


def check_gcloud() -> None:
    """Refuses a `gcloud` that is not logged in. The toolkit's scripts call it, and it has a login of its own."""
    if subprocess.run(["gcloud", "auth", "print-access-token", "--quiet"], capture_output=True).returncode:
        raise SpotfitError("Cluster Toolkit runs `gcloud`, which is not logged in.\nRun `gcloud auth login`.")


class Toolkit:
    """One deployment's folder. It is made anew each time, so that any machine with the login can take over."""

    def __init__(self, cluster: Cluster, settings: dict[str, Any], bucket: str, ssh_from: list[str]) -> None:
        check_programs()
        self.cluster, self.folder = cluster, cache_folder() / "clusters" / settings["vars"]["project_id"]
        self.bundle, self.groups = _bundle(), GROUPS[cluster.blueprint]
        self.is_created = False
        inputs = self.folder / f"{cluster.name}-inputs"
        self.deployment, self.blueprint = write_deployment(settings, inputs), inputs / "blueprint.yaml"
        original = self.bundle / EXAMPLES / BLUEPRINTS[cluster.blueprint]
        try:
            self.blueprint.write_text(adapted(original.read_text(), cluster, bucket, ssh_from))
            for staged in filter(Path.is_dir, original.parent.iterdir()):  # it names them by paths beside itself
                shutil.copytree(staged, inputs / staged.name, dirs_exist_ok=True)
        except (FileNotFoundError, KeyError):
            raise SpotfitError(
                f"{original} is missing, or not as in Cluster Toolkit {RELEASE}.\nName that release in SPOTFIT_TOOLKIT."
            ) from None

    def deploy(self, has_image: bool) -> None:
        """Makes the cluster. With `has_image`, the VM image of an earlier deployment is used again."""
        self._create()
        skipped = ["--skip", IMAGE_GROUP] if has_image and self.cluster.blueprint == "slurm" else []
        self._gcluster("deploy", self.cluster.name, "--auto-approve", *skipped)

    def destroy_machines(self, token: str) -> None:
        self._create("--validation-level", "IGNORE")  # it would stop at a reservation that has expired
        self._destroy(self.groups[-1], token)

    def destroy_the_rest(self, token: str) -> None:
        for group in reversed(self.groups):
            self._destroy(group, token)

    def _destroy(self, group: str, token: str) -> None:
        """Destroys one group. After a failure the toolkit would go on to the next, whose outputs a retry needs."""
        if not self._resources(group):
            return
        if group == NODES_GROUP:  # `create` has wiped what the groups pass to each other
            self._gcluster("export-outputs", f"{self.cluster.name}/{STORAGE_GROUP}")
        # With the token, the `gcloud` that deletes the nodes needs no login of its own.
        options = ("--auto-approve", "--only", group)
        self._gcluster("destroy", self.cluster.name, *options, CLOUDSDK_AUTH_ACCESS_TOKEN=token)

    def _create(self, *options: str) -> None:
        """Has the toolkit write the deployment's folder. That makes nothing in the cloud."""
        self._gcluster("create", "-d", self.deployment, self.blueprint, "--force", *options)
        # A state may hold the bucket from the blueprint as Google ships it. What Terraform forgets, it leaves alone.
        module = f"module.{BUCKET_MODULE}"
        if self.cluster.blueprint == "slurm" and f"{module}.google_storage_bucket." in self._resources(STORAGE_GROUP):
            self._run("terraform", f"-chdir={self.cluster.name}/{STORAGE_GROUP}", "state", "rm", module)
        self.is_created = True

    def _resources(self, group: str) -> str:
        """What the group's state holds, a line each."""
        terraform = ("terraform", f"-chdir={self.cluster.name}/{group}")
        for arguments in (("init", "-input=false"), ("state", "list")):
            done = subprocess.run([*terraform, *arguments], cwd=self.folder, capture_output=True, text=True)
            if done.returncode and "No state file" not in done.stderr:
                raise SpotfitError(
                    f"Terraform cannot read the state of {group}:\n{done.stderr.strip()}\n"
                    "Mend that, and run this again."
                )
        return done.stdout.strip()

    def _gcluster(self, *arguments: str | Path, **env: str) -> None:
        self._run(self.bundle / "gcluster", *arguments, "--download-dependencies=false", **env)

    def _run(self, *command: str | Path, **env: str) -> None:
        if subprocess.run(list(map(str, command)), cwd=self.folder, env=os.environ | env, stdout=2).returncode:
            raise SpotfitError(
                f"`{Path(command[0]).name} {command[1]}` failed, and what it has made may bill.\n"
                "Mend the fault above and run this again, or see `cluster-status`."
            )
