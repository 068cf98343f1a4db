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

from spotfit.clouds.rest import routed
from spotfit.console import log
from spotfit.errors import SpotfitError
from spotfit.paths import cache_folder
from spotfit.recipe.schema import Recipe
from spotfit.storage.listing import HTTP_TIMEOUT
from spotfit.storage.locks import locked
from spotfit.storage.retry import patiently

RELEASE = "v1.95.0"
EXAMPLES = "examples/machine-learning/a4-highgpu-8g"
BLUEPRINTS = {"slurm": "a4high-slurm-blueprint.yaml", "vms": "a4high-vm.yaml"}
BUCKET_GROUP, BUCKET_MODULE = "cluster-env", "module.gcs_bucket"


def deployment(recipe: Recipe, project: str, state_bucket: str) -> dict[str, Any]:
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
    (path := folder / "deployment.yaml").write_text(yaml.safe_dump(settings, sort_keys=False))
    return path


def _bundle() -> Path:
    if named := os.environ.get("SPOTFIT_TOOLKIT"):
        return Path(named)
    system = "mac" if platform.system() == "Darwin" else "linux"
    machine = "arm64" if platform.machine().lower() in ("arm64", "aarch64") else "amd64"
    url = f"https://github.com/GoogleCloudPlatform/cluster-toolkit/releases/download/{RELEASE}/gcluster_bundle_{system}_{machine}.zip"

    def fetch() -> bytes:
        (reply := requests.get(routed(url), timeout=HTTP_TIMEOUT)).raise_for_status()
        return reply.content

    with locked((folder := cache_folder() / f"cluster-toolkit-{RELEASE}").with_suffix(".lock")):
        if not (folder / "ready").exists():
            log.info("Fetching Cluster Toolkit %s.", RELEASE)
            try:
                zipfile.ZipFile(io.BytesIO(patiently(url, fetch))).extractall(folder)
            except (FileNotFoundError, zipfile.BadZipFile):
                raise SpotfitError(
                    f"{url} cannot be fetched.\nUnpack that release, and name it in SPOTFIT_TOOLKIT."
                ) from None
            (folder / "gcluster").chmod(0o755)
            (folder / "ready").touch()
    return folder


class Toolkit:
    def __init__(self, recipe: Recipe, settings: dict[str, Any]) -> None:
        self.cluster, self.folder = recipe.cluster, cache_folder() / "clusters" / settings["vars"]["project_id"]
        for program in ("terraform", "packer")[: 1 + (self.cluster.blueprint == "slurm")]:
            if not shutil.which(program):
                raise SpotfitError(f"Cluster Toolkit needs `{program}`, which is not on the PATH.\nInstall it.")
        self.bundle = _bundle()
        self.deployment = write_deployment(settings, self.folder / f"{self.cluster.name}-inputs")
        self.blueprint = self.bundle / EXAMPLES / BLUEPRINTS[self.cluster.blueprint]
        if self.cluster.blueprint == "vms" and self.cluster.spot:
            # Compute Engine refuses that setting on a spot VM, and no variable reaches it.
            text = self.blueprint.read_text().replace("automatic_restart: true", "automatic_restart: false")
            self.blueprint = self.deployment.with_name("blueprint.yaml")
            self.blueprint.write_text(text)

    def _run(self, *command: str | Path) -> None:
        if subprocess.run(list(map(str, command)), cwd=self.folder, stdout=2).returncode:
            raise SpotfitError(
                f"`{Path(command[0]).name} {command[1]}` failed, and what it has made may bill.\n"
                "Mend the fault above and run this again, or see `cluster-status`."
            )

    def _gcluster(self, verb: str, *options: str) -> None:
        self._run(
            self.bundle / "gcluster", verb, "-d", self.deployment, self.blueprint, "--overwrite-deployment", *options
        )

    def deploy(self) -> None:
        self._gcluster("deploy", "--auto-approve")

    def destroy(self) -> None:
        """The deployment's folder is made again first, so that any machine with the login can do this."""
        self._gcluster("create")
        if self.cluster.blueprint == "slurm":  # what Terraform has forgotten, it does not destroy
            terraform = ("terraform", f"-chdir={self.cluster.name}/{BUCKET_GROUP}")
            self._run(*terraform, "init", "-input=false")
            listed = subprocess.run([*terraform, "state", "list"], cwd=self.folder, capture_output=True, text=True)
            if listed.returncode and "No state file" not in listed.stderr:
                raise SpotfitError(
                    f"Terraform cannot list its state, so nothing was destroyed.\n{listed.stderr.strip()}"
                )
            if f"{BUCKET_MODULE}.google_storage_bucket" in listed.stdout:
                self._run(*terraform, "state", "rm", BUCKET_MODULE)
        self._run(self.bundle / "gcluster", "destroy", self.cluster.name, "--auto-approve")
