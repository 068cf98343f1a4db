"""Google Cloud as a backend: its machines, its bundled prices and its provider."""

from pathlib import Path

from spotfit.backends.cloud.cloud_backend import CloudBackend
from spotfit.backends.gcp.gcp_provider import Gcp
from spotfit.backends.machine_kinds import Machine
from spotfit.planning.host_needs import Host


class GcpBackend(CloudBackend):
    """`--on gcp`."""

    provider_class = Gcp
    login_command = "gcloud auth application-default login"
    price_table = Path(__file__).with_name("gcp_prices.csv")
    # The name, the GPU, how many of it, the vCPUs, and the GPU's name in the quota.
    # A host is the GiB of RAM, and the GB of all the local disks that serve as scratch.
    machines = (
        Machine("gcp", "a2-highgpu-1g", "A100", 1, 12, "A100", has_nvlink=True, local_ssds=1, host=Host(85, 403)),
        Machine("gcp", "a2-highgpu-2g", "A100", 2, 24, "A100", has_nvlink=True, local_ssds=2, host=Host(170, 805)),
        Machine("gcp", "a2-highgpu-4g", "A100", 4, 48, "A100", has_nvlink=True, local_ssds=4, host=Host(340, 1611)),
        Machine("gcp", "a2-highgpu-8g", "A100", 8, 96, "A100", has_nvlink=True, local_ssds=8, host=Host(680, 3221)),
        Machine("gcp", "a2-ultragpu-1g", "A100-80", 1, 12, "A100_80GB", has_nvlink=True, host=Host(170, 403)),
        Machine("gcp", "a2-ultragpu-2g", "A100-80", 2, 24, "A100_80GB", has_nvlink=True, host=Host(340, 805)),
        Machine("gcp", "a2-ultragpu-4g", "A100-80", 4, 48, "A100_80GB", has_nvlink=True, host=Host(680, 1611)),
        Machine("gcp", "a2-ultragpu-8g", "A100-80", 8, 96, "A100_80GB", has_nvlink=True, host=Host(1360, 3221)),
        Machine("gcp", "a3-highgpu-8g", "H100", 8, 208, "H100", has_nvlink=True, host=Host(1872, 6442)),
        Machine("gcp", "g2-standard-8", "L4", 1, 8, "L4", local_ssds=1, host=Host(32, 403)),
        Machine("gcp", "g2-standard-24", "L4", 2, 24, "L4", local_ssds=2, host=Host(96, 805)),
        Machine("gcp", "g2-standard-48", "L4", 4, 48, "L4", local_ssds=4, host=Host(192, 1611)),
        Machine("gcp", "g2-standard-96", "L4", 8, 96, "L4", local_ssds=8, host=Host(384, 3221)),
        Machine("gcp", "n1-standard-8", "T4", 1, 8, "T4", local_ssds=1, host=Host(30, 403)),
    )
