"""AWS: an Auto Scaling group, S3, ECR and SSM."""

import base64
import math
import os
import re
from datetime import UTC, datetime, timedelta
from typing import Any, Self

from spotfit.backends.aws.aws_api import LOGIN, TRANSIENT_CODES, call
from spotfit.backends.aws.aws_rights import denied_rights
from spotfit.backends.backend_records import Failure, Lack, NotLoggedIn, Quota
from spotfit.backends.cloud.provider import Provider, Rental, missing_library
from spotfit.backends.machine_kinds import Machine
from spotfit.errors import SpotfitError, TransientError
from spotfit.remote.launch_records import Group, Launch

# Each quota's code and name, by the machine's class and by whether it is rented as spot.
QUOTAS = {
    ("G", True): ("L-3819A6DF", "All G and VT Spot Instance Requests"),
    ("P", True): ("L-7212CCBC", "All P Spot Instance Requests"),
    ("G", False): ("L-DB2E81BA", "Running On-Demand G and VT instances"),
    ("P", False): ("L-417A185B", "Running On-Demand P instances"),
}
PRICE_DAYS = 7
PRICE_ROOM = 1.1  # the bid is capped at the price, so without some room the first rise would evict the VM
_FAILURES = {
    Failure.QUOTA: r"quota|MaxSpotInstanceCountExceeded|(Vcpu|Instance)LimitExceeded|max spot instance|vcpu limit",
    Failure.CAPACITY: (
        r"Insufficient\w*Capacity|UnfulfillableCapacity|SpotMaxPriceTooLow|not have sufficient|no Spot capacity"
        r"|Availability Zone|PendingVerification"  # these two hold only for one place
    ),
    Failure.LASTING: (
        r"Unauthorized|AuthFailure|does not exist|is invalid|Invalid(AMI|Block|Param| dev)"
        r"|not supported|not subscribed|OptInRequired|Client error on launch|KMS|not eligible for Free Tier|is blocked"
    ),
}
_BILLING = {"Name": "instance-state-name", "Values": ["pending", "running", "stopping", "stopped"]}


class Aws(Provider):
    """One AWS account. A launch's group is an Auto Scaling group, and its secret an SSM parameter."""

    name = "aws"
    scheme = "s3"
    example_account = "123456789012"
    regions = ("us-east-1", "us-east-2", "us-west-2")
    region_pattern = r"[a-z]{2}-[a-z]+-\d"
    ssh_rule = "aws_vpc_security_group_ingress_rule.ssh"
    quota_page = "https://console.aws.amazon.com/servicequotas/home/services/ec2/quotas"
    kept_resources = tuple(
        f"aws_s3_bucket{part}.results" for part in ("", "_public_access_block", "_lifecycle_configuration")
    )
    writable_prefix = "runs/"

    @classmethod
    def logged_in(cls) -> Self:
        os.environ.setdefault("AWS_EC2_METADATA_DISABLED", "true")  # a laptop has none, and would wait for it
        try:
            return cls(call("sts", cls.regions[0], "get_caller_identity")["Account"])
        except ImportError:
            raise missing_library("aws") from None
        except TransientError:
            raise
        except SpotfitError as error:
            raise NotLoggedIn(
                f"This machine is not logged in to AWS ({str(error).splitlines()[0]}).\n{LOGIN}"
            ) from None

    def needs(self, machine: Machine, spot: bool) -> list[str]:
        code, name = QUOTAS[machine.quota, spot]
        return [
            f"The quota {name} ({code}), with {machine.vcpus} vCPUs free. A new account often has none.",
            "Rights to manage EC2, Auto Scaling, S3, ECR and SSM parameters, and to read Service Quotas.",
            "Rights to create and pass the role and instance profile spotfit-vm, and to create service-linked roles.",
        ]

    def missing(self) -> list[Lack]:
        try:
            denied = denied_rights(self.account, self.bucket, self.regions[0])
        except SpotfitError as error:
            message = f"They could not be checked. {str(error).splitlines()[0]}\nAllow iam:SimulatePrincipalPolicy."
            return [Lack("rights", message, is_binding=False)]
        message = f"This login may not use {', '.join(denied)}.\nAsk the account's administrator for them."
        return [Lack("rights", message)] if denied else []

    def classify(self, error: str) -> Failure | None:
        error = " ".join(error.split())  # OpenTofu wraps its lines
        if re.search("not authorized|AccessDenied", error):  # the right's name may hold any word
            return Failure.LASTING
        return next((failure for failure, pattern in _FAILURES.items() if re.search(pattern, error, re.I)), None)

    def has_state_bucket(self) -> bool:
        owned = {"Bucket": self.state_bucket, "ExpectedBucketOwner": self.account}
        return call("s3", self.regions[0], "head_bucket", ("404",), **owned) is not None

    def make_state_bucket(self, region: str) -> None:
        if self.has_state_bucket():
            return
        bucket = {"Bucket": self.state_bucket}
        where = {} if region == "us-east-1" else {"CreateBucketConfiguration": {"LocationConstraint": region}}
        call("s3", region, "create_bucket", ("BucketAlreadyOwnedByYou",), **bucket, **where)  # private by default
        call("s3", region, "put_bucket_versioning", (), **bucket, VersioningConfiguration={"Status": "Enabled"})
        call(
            "s3", region, "put_bucket_tagging", (), **bucket, Tagging={"TagSet": [{"Key": "spotfit", "Value": "state"}]}
        )

    def state_backend(self, key: str, home: str) -> dict[str, Any]:
        return {"s3": {"bucket": self.state_bucket, "key": f"{key}.tfstate", "region": home, "use_lockfile": True}}

    def grant_for(self, location: str) -> str:
        return location.split("/")[2]

    def example_outputs(self, region: str) -> dict[str, Any]:
        return {"identity": "spotfit-vm", "networks": {region: {"id": "vpc-0", "subnets": {f"{region}-a": "subnet-0"}}}}

    def run_variables(self, rental: Rental, base: dict[str, Any]) -> dict[str, Any]:
        network = base["networks"][rental.launch.region]
        subnets = [subnet for zone, subnet in network["subnets"].items() if zone in rental.zones]
        bid = rental.launch.price_per_hour if rental.spot and rental.launch.price_per_hour else None
        return {"identity": base["identity"], "network": network["id"], "subnets": subnets, "max_price": bid}

    def vm_settings(self, launch: Launch, home: str, base: dict[str, Any]) -> dict[str, str]:
        return {
            "bucket": self.bucket,
            "home": home,
            "region": launch.region,
            "group": launch.label,
            "secret": f"/spotfit/{launch.secret_name}",
        }

    def container_env(self, home: str, base: dict[str, Any]) -> dict[str, str]:
        # botocore would ask the metadata service once, for one second.
        retries = {"AWS_METADATA_SERVICE_NUM_ATTEMPTS": "5", "AWS_METADATA_SERVICE_TIMEOUT": "5"}
        return {"AWS_DEFAULT_REGION": home, **retries}

    def quotas(self, machine: Machine, region: str, spot: bool) -> list[Quota]:
        code, name = QUOTAS[machine.quota, spot]
        which = {"ServiceCode": "ec2", "QuotaCode": code}
        quota = call("service-quotas", region, "get_service_quota", ("NoSuchResourceException",), **which)
        quota = quota or call("service-quotas", region, "get_aws_default_service_quota", (), **which)
        used = sum(
            vm["CpuOptions"]["CoreCount"] * vm["CpuOptions"]["ThreadsPerCore"]
            for vm in self._vms(region, {"Name": "instance-state-name", "Values": ["pending", "running"]})
            if vm["InstanceType"][0] == machine.quota.lower() and (vm.get("InstanceLifecycle") == "spot") == spot
        )
        return [Quota(f"{name} ({code}, in vCPUs)", quota["Quota"]["Value"], used, machine.vcpus)]

    def _vms(self, region: str, *filters: Any) -> list[Any]:
        reply = call("ec2", region, "describe_instances", Filters=list(filters))
        return [vm for reservation in reply["Reservations"] for vm in reservation["Instances"]]

    def _members(self, label: str, region: str) -> list[Any]:
        """The group's VMs that bill, even if the group itself is gone."""
        return self._vms(region, _BILLING, {"Name": "tag:aws:autoscaling:groupName", "Values": [label]})

    def zones(self, machine: Machine, region: str, spot: bool) -> list[str]:
        wanted = [{"Name": "instance-type", "Values": [machine.name]}]
        reply = call(
            "ec2", region, "describe_instance_type_offerings", LocationType="availability-zone", Filters=wanted
        )
        return [offering["Location"] for offering in reply["InstanceTypeOfferings"]]

    def highest_price(self, machine: Machine, region: str, zones: list[str], spot: bool) -> float | None:
        """The highest recent spot price in any of the zones, since the group takes the one with the most room."""
        if not spot:
            return None
        since = datetime.now(UTC) - timedelta(days=PRICE_DAYS)
        asked = {"InstanceTypes": [machine.name], "ProductDescriptions": ["Linux/UNIX"], "StartTime": since}
        history = call("ec2", region, "describe_spot_price_history", (), **asked)["SpotPriceHistory"]
        prices = [float(each["SpotPrice"]) for each in history if each["AvailabilityZone"] in zones]
        return math.ceil(100 * PRICE_ROOM * max(prices)) / 100 if prices else None

    def registry(self, home: str) -> str:
        return f"{self.account}.dkr.ecr.{home}.amazonaws.com"

    def registry_login(self, home: str) -> tuple[str, str]:
        token = call("ecr", home, "get_authorization_token")["authorizationData"][0]["authorizationToken"]
        user, _, password = base64.b64decode(token).decode().partition(":")
        return user, password

    def put_secret(self, name: str, home: str, value: str) -> None:
        tags = [{"Key": "spotfit", "Value": "run"}]
        kind = {"Type": "SecureString", "Tier": "Intelligent-Tiering"}
        call("ssm", home, "put_parameter", (), Name=f"/spotfit/{name}", Value=value, Tags=tags, **kind)

    def delete_secret(self, name: str, home: str) -> None:
        call("ssm", home, "delete_parameter", ("ParameterNotFound",), Name=f"/spotfit/{name}")

    def group(self, label: str, region: str) -> Group | None:
        found = call("autoscaling", region, "describe_auto_scaling_groups", AutoScalingGroupNames=[label])
        vms = [vm.get("PublicIpAddress", "") for vm in self._members(label, region)]
        if not found["AutoScalingGroups"]:
            return Group(0, vms) if vms else None
        (group,) = found["AutoScalingGroups"]
        state = Group(group["DesiredCapacity"], vms)
        if any(process["ProcessName"] == "Launch" for process in group["SuspendedProcesses"]):
            state.error = "AWS has suspended the group after too many failed launches; run `down`, then `train`"
        elif state.wanted and not vms:
            recent = call(
                "autoscaling", region, "describe_scaling_activities", AutoScalingGroupName=label, MaxRecords=3
            )
            state.error = next(
                (each.get("StatusMessage") for each in recent["Activities"] if each["StatusCode"] == "Failed"), None
            )
        return state

    def start(self, label: str, region: str) -> None:
        call("autoscaling", region, "set_desired_capacity", AutoScalingGroupName=label, DesiredCapacity=1)

    def boot_log(self, label: str, region: str) -> str:
        if not (members := self._members(label, region)):
            return ""
        reply = call("ec2", region, "get_console_output", InstanceId=members[0]["InstanceId"], Latest=True)
        return reply.get("Output", "")

    def delete_group(self, label: str, region: str) -> None:
        which, absent = {"AutoScalingGroupName": label}, ("ValidationError",)
        found = call("autoscaling", region, "describe_auto_scaling_groups", AutoScalingGroupNames=[label])
        if not (groups := found["AutoScalingGroups"]):
            if ids := [vm["InstanceId"] for vm in self._members(label, region)]:
                call("ec2", region, "terminate_instances", ("InvalidInstanceID.NotFound",), InstanceIds=ids)
        elif not groups[0].get("Status"):  # it has one only while it is being deleted
            # First, since it stops the bill even if the deletion is refused.
            if groups[0]["DesiredCapacity"]:
                ignored = (*absent, *TRANSIENT_CODES)
                call("autoscaling", region, "set_desired_capacity", ignored, **which, DesiredCapacity=0)
            call("autoscaling", region, "delete_auto_scaling_group", absent, **which, ForceDelete=True)

    def labels(self, regions: list[str]) -> dict[str, str]:
        return {
            group["AutoScalingGroupName"]: region
            for region in regions
            for group in call("autoscaling", region, "describe_auto_scaling_groups")["AutoScalingGroups"]
            if any(tag["Key"] == "spotfit" for tag in group["Tags"])
        }
