"""Azure as a backend: its machines, its bundled prices and its provider."""

from pathlib import Path

from spotfit.backends.azure.azure_provider import Azure
from spotfit.backends.cloud.cloud_backend import CloudBackend
from spotfit.backends.machine_kinds import Machine
from spotfit.planning.host_needs import Host

# The families that quota is counted under.
_NCA100 = "StandardNCADSA100v4Family"
_NDA100 = "StandardNDAMSv4_A100Family"
_NCH100 = "StandardNCadsH100v5Family"
_NCT4 = "StandardNCASv3_T4Family"


class AzureBackend(CloudBackend):
    """`--on azure`."""

    provider_class = Azure
    login_command = "az login"
    price_table = Path(__file__).with_name("azure_prices.csv")
    # The name, the GPU, how many of it, the vCPUs, and the family.
    # The NC sizes bridge only pairs of GPUs, so the one with four has no NVLink between all of them.
    # A host is the GiB of RAM, and the GB of all the local disks that serve as scratch.
    machines = (
        Machine("azure", "Standard_NC24ads_A100_v4", "A100-80", 1, 24, _NCA100, has_nvlink=True, host=Host(220, 960)),
        Machine("azure", "Standard_NC48ads_A100_v4", "A100-80", 2, 48, _NCA100, has_nvlink=True, host=Host(440, 1920)),
        Machine("azure", "Standard_NC96ads_A100_v4", "A100-80", 4, 96, _NCA100, host=Host(880, 3840)),
        Machine(
            "azure", "Standard_ND96amsr_A100_v4", "A100-80", 8, 96, _NDA100, has_nvlink=True, host=Host(1800, 6872)
        ),
        Machine("azure", "Standard_NC40ads_H100_v5", "H100-NVL", 1, 40, _NCH100, has_nvlink=True, host=Host(320, 3840)),
        Machine(
            "azure", "Standard_NC80adis_H100_v5", "H100-NVL", 2, 80, _NCH100, has_nvlink=True, host=Host(640, 7679)
        ),
        Machine("azure", "Standard_NC8as_T4_v3", "T4", 1, 8, _NCT4, has_nvme=False, host=Host(56, 387)),
    )
