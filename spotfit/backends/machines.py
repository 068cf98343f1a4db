"""The GPU machines that can be rented. Each cloud's first is its default."""

import re
from dataclasses import dataclass

from spotfit.errors import SpotfitError, did_you_mean
from spotfit.recipe.schema import Compute


@dataclass(frozen=True)
class Machine:
    cloud: str
    name: str
    gpu: str
    gpus: int
    vcpus: int
    quota: str
    """Azure's family, GCP's name for the GPU, or AWS's class."""
    has_nvme: bool = True
    local_ssds: int = 0
    """On GCP, those that must be asked for."""

    @property
    def has_nvlink(self) -> bool:
        """Between all its GPUs. Azure's NC sizes bridge only pairs."""
        return self.gpu.startswith(("A100", "H100")) and (self.gpus <= 2 or not self.name.startswith("Standard_NC"))

    def __str__(self) -> str:
        return f"{self.name} ({self.gpus} × {self.gpu})"


MACHINES = (
    Machine("azure", "Standard_NC24ads_A100_v4", "A100-80", 1, 24, "StandardNCADSA100v4Family"),
    Machine("azure", "Standard_NC48ads_A100_v4", "A100-80", 2, 48, "StandardNCADSA100v4Family"),
    Machine("azure", "Standard_NC96ads_A100_v4", "A100-80", 4, 96, "StandardNCADSA100v4Family"),
    Machine("azure", "Standard_ND96amsr_A100_v4", "A100-80", 8, 96, "StandardNDAMSv4_A100Family"),
    Machine("azure", "Standard_NC40ads_H100_v5", "H100-NVL", 1, 40, "StandardNCadsH100v5Family"),
    Machine("azure", "Standard_NC80adis_H100_v5", "H100-NVL", 2, 80, "StandardNCadsH100v5Family"),
    Machine("azure", "Standard_NC8as_T4_v3", "T4", 1, 8, "StandardNCASv3_T4Family", has_nvme=False),
    Machine("gcp", "a2-highgpu-1g", "A100", 1, 12, "A100", local_ssds=1),
    *(Machine("gcp", f"a2-highgpu-{n}g", "A100", n, 12 * n, "A100", local_ssds=n) for n in (2, 4, 8)),
    *(Machine("gcp", f"a2-ultragpu-{n}g", "A100-80", n, 12 * n, "A100_80GB") for n in (1, 2, 4, 8)),
    Machine("gcp", "a3-highgpu-8g", "H100", 8, 208, "H100"),
    Machine("gcp", "g2-standard-8", "L4", 1, 8, "L4", local_ssds=1),
    *(Machine("gcp", f"g2-standard-{12 * n}", "L4", n, 12 * n, "L4", local_ssds=n) for n in (2, 4, 8)),
    Machine("gcp", "n1-standard-8", "T4", 1, 8, "T4", local_ssds=1),
    Machine("aws", "g6e.2xlarge", "L40S", 1, 8, "G"),
    Machine("aws", "g6e.12xlarge", "L40S", 4, 48, "G"),
    Machine("aws", "g6.2xlarge", "L4", 1, 8, "G"),
    Machine("aws", "g5.2xlarge", "A10G", 1, 8, "G"),
    Machine("aws", "g5.12xlarge", "A10G", 4, 48, "G"),
    Machine("aws", "g4dn.xlarge", "T4", 1, 4, "G"),
    Machine("aws", "g4dn.2xlarge", "T4", 1, 8, "G"),
    Machine("aws", "p4d.24xlarge", "A100", 8, 96, "P"),
    Machine("aws", "p4de.24xlarge", "A100-80", 8, 96, "P"),
    Machine("aws", "p5.4xlarge", "H100", 1, 16, "P"),
    Machine("aws", "p5.48xlarge", "H100", 8, 192, "P"),
)


def choose_machine(cloud: str, compute: Compute) -> Machine:
    """The smallest that the recipe allows, for a job that the planner cannot size."""
    return min(matching_machines(cloud, compute), key=lambda machine: machine.gpus)


def matching_machines(cloud: str, compute: Compute) -> list[Machine]:
    offered = {machine.name.lower(): machine for machine in MACHINES if machine.cloud == cloud}
    count = compute.processes if isinstance(compute.processes, int) and not compute.wants_cpu else 1
    if named := compute.instance or (compute.gpu if (compute.gpu or "").lower() in offered else None):
        if not (machine := offered.get(named.lower())):
            hint = did_you_mean(named, (machine.name for machine in offered.values()))
            raise SpotfitError(
                f"compute.instance: {cloud} has no {named} that Spotfit knows.{hint}\nSee docs/{cloud}.md."
            )
        if machine.gpus < count:
            raise SpotfitError(f"compute.processes is {count}, but {machine} has fewer GPUs.\nSet it to auto.")
        return [machine]
    gpu = re.sub(r"GB$|^A100-40(GB)?$", lambda found: "A100" * ("-" in found[0]), (compute.gpu or "any").upper())
    matching = [
        machine
        for machine in offered.values()
        if machine.gpus >= count and (gpu in ("ANY", machine.gpu, machine.gpu.partition("-")[0]) or compute.wants_cpu)
    ]
    matching = [machine for machine in matching if machine.gpu == gpu] or matching
    if not matching:
        gpus = ", ".join(dict.fromkeys(machine.gpu for machine in offered.values()))
        raise SpotfitError(f"compute.gpu: {cloud} has no machine with {count} × {compute.gpu}.\nIt has {gpus}.")
    fewest = min(machine.gpus for machine in matching)
    return [machine for machine in matching if compute.processes == "auto" or machine.gpus == fewest]
