"""Azure as a backend: its machines, its bundled prices and its provider."""

from pathlib import Path

from spotfit.backends.azure.azure_provider import Azure
from spotfit.backends.cloud.cloud_backend import CloudBackend
from spotfit.backends.machine_kinds import Machine


class AzureBackend(CloudBackend):
    """`--on azure`."""

    provider_class = Azure
    login_command = "az login"
    price_table = Path(__file__).with_name("azure_prices.csv")
    # The name, the GPU, how many of it, the vCPUs, and the family that the quota is counted under.
    # The NC sizes bridge only pairs of GPUs, so the one with four has no NVLink between all of them.
    machines = (
        Machine("azure", "Standard_NC24ads_A100_v4", "A100-80", 1, 24, "StandardNCADSA100v4Family", has_nvlink=True),
        Machine("azure", "Standard_NC48ads_A100_v4", "A100-80", 2, 48, "StandardNCADSA100v4Family", has_nvlink=True),
        Machine("azure", "Standard_NC96ads_A100_v4", "A100-80", 4, 96, "StandardNCADSA100v4Family"),
        Machine("azure", "Standard_ND96amsr_A100_v4", "A100-80", 8, 96, "StandardNDAMSv4_A100Family", has_nvlink=True),
        Machine("azure", "Standard_NC40ads_H100_v5", "H100-NVL", 1, 40, "StandardNCadsH100v5Family", has_nvlink=True),
        Machine("azure", "Standard_NC80adis_H100_v5", "H100-NVL", 2, 80, "StandardNCadsH100v5Family", has_nvlink=True),
        Machine("azure", "Standard_NC8as_T4_v3", "T4", 1, 8, "StandardNCASv3_T4Family", has_nvme=False),
    )
