"""The batch script: `infra/slurm/job.sh`, under this job's options and settings."""

import math
import shlex
from dataclasses import dataclass

from spotfit.backends.slurm import enroot
from spotfit.paths import BUNDLE, GIB
from spotfit.recipe.schema import Recipe
from spotfit.remote.launch_records import Launch
from spotfit.remote.protocol import ControlFiles

SAVE_SECONDS = 600
IMAGE_PYTHON = "/opt/venv/bin/python"


@dataclass
class Runtime:
    """What the trainer runs in, on each node."""

    container: str
    """`pyxis`, `apptainer` or `native`."""
    env: dict[str, str]
    image: str = ""
    """An image file. For pyxis it can also be a name with a tag, which each node then imports."""
    python: str = ""
    """The interpreter of a native run."""
    mounts: tuple[str, ...] = ()

    def srun_options(self) -> list[str]:
        if self.container != "pyxis":
            return []
        return [f"--container-image={enroot.enroot_name(self.image)}", "--no-container-entrypoint"]

    def command(self) -> list[str]:
        python = [self.python or IMAGE_PYTHON, "-m", "train.launch"]
        return [self.image, *python] if self.container == "apptainer" else python


def batch_script(recipe: Recipe, launch: Launch, home: str, runtime: Runtime, partition: str | None) -> str:
    """The text for `sbatch`. `home` holds the launch's records. Every value is quoted, and no secret is among them."""
    compute, slurm, control = recipe.compute, recipe.slurm, f"{home}/control/{launch.name}"
    minutes = slurm.minutes or math.ceil(compute.max_hours * 60)
    options = [f"--job-name={launch.label}", f"--nodes={compute.nodes}", "--ntasks-per-node=1"]
    if not compute.wants_cpu and isinstance(compute.processes, int):
        options.append(f"--gpus-per-node={compute.processes}")
    if partition:
        options.append(f"--partition={partition}")
    if slurm.account:
        options.append(f"--account={slurm.account}")
    if not any(each.startswith(("--cpus-per", "--mem")) for each in slurm.options):
        options += ["--exclusive", "--mem=0"]
    seconds_to_save = min(SAVE_SECONDS, max(45, minutes * 60 // 4))
    options += [
        f"--time={minutes}",
        f"--signal=B:USR1@{seconds_to_save}",
        "--requeue",
        "--open-mode=append",
        f'--output="{ControlFiles(control).log(launch.number, 0)}"',
        f"--chdir={home}",
        *slurm.options,
    ]
    settings = {
        "control": control,
        "launch": f"{launch.number:04}",
        "most_jobs": str(math.ceil(compute.max_hours * 60 / minutes)),
        "container": runtime.container,
        "uses_gpus": "" if compute.wants_cpu else "yes",
    }
    lists = {
        "srun_options": runtime.srun_options(),
        "command": runtime.command(),
        "mounts": [*runtime.mounts, str(GIB)],
    }
    return "\n".join(
        [
            "#!/bin/bash",
            *(f"#SBATCH {option}" for option in options),
            *(f"{name}={shlex.quote(value)}" for name, value in settings.items()),
            *(f"{name}=({shlex.join(values)})" for name, values in lists.items()),
            *(f"export {name}={shlex.quote(value)}" for name, value in runtime.env.items()),
            (BUNDLE / "infra/slurm/job.sh").read_text(),
        ]
    )
