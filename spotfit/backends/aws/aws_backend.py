"""AWS as a backend: its machines, its bundled prices and its provider."""

from pathlib import Path

from spotfit.backends.aws.aws_provider import Aws
from spotfit.backends.cloud.cloud_backend import CloudBackend
from spotfit.backends.machine_kinds import Machine
from spotfit.planning.host_needs import Host


class AwsBackend(CloudBackend):
    """`--on aws`."""

    provider_class = Aws
    login_command = "aws configure"
    price_table = Path(__file__).with_name("aws_prices.csv")
    # The name, the GPU, how many of it, the vCPUs, and the class that the quota is counted under.
    # A host is the GiB of RAM, and the GB of all the local disks that serve as scratch.
    machines = (
        Machine("aws", "g6e.2xlarge", "L40S", 1, 8, "G", host=Host(64, 450)),
        Machine("aws", "g6e.12xlarge", "L40S", 4, 48, "G", host=Host(384, 1900)),
        Machine("aws", "g6.2xlarge", "L4", 1, 8, "G", host=Host(32, 450)),
        Machine("aws", "g5.2xlarge", "A10G", 1, 8, "G", host=Host(32, 450)),
        Machine("aws", "g5.12xlarge", "A10G", 4, 48, "G", host=Host(192, 3800)),
        Machine("aws", "g4dn.xlarge", "T4", 1, 4, "G", host=Host(16, 125)),
        Machine("aws", "g4dn.2xlarge", "T4", 1, 8, "G", host=Host(32, 225)),
        Machine("aws", "p4d.24xlarge", "A100", 8, 96, "P", has_nvlink=True, host=Host(1152, 8000)),
        Machine("aws", "p4de.24xlarge", "A100-80", 8, 96, "P", has_nvlink=True, host=Host(1152, 8000)),
        Machine("aws", "p5.4xlarge", "H100", 1, 16, "P", has_nvlink=True, host=Host(256, 3800)),
        Machine("aws", "p5.48xlarge", "H100", 8, 192, "P", has_nvlink=True, host=Host(2048, 30400)),
    )
