"""Single steps on AWS. test_lives.py applies the real stacks, and holds the VM to the role that they make."""

import json
from urllib.error import HTTPError

import pytest

from infra.vm.aws import Provider as OnVm
from spotfit.backends.aws.aws_backend import AwsBackend
from spotfit.backends.aws.aws_provider import Aws
from spotfit.backends.backend_records import Failure
from spotfit.backends.cloud.account import CloudAccount
from spotfit.backends.machine_kinds import smallest_machine
from spotfit.backends.proposals import Demand, find_proposals
from spotfit.errors import TransientError
from tests.support import runs
from tests.support.vms import machine_of

pytestmark = pytest.mark.servers
LABEL, REGION = "spotfit-run-1", "us-east-1"


def proposal_for(recipe):
    demand = Demand(recipe, [smallest_machine(AwsBackend.machines, recipe.compute)])
    (proposal,) = find_proposals(AwsBackend.logged_in(), [demand])
    return proposal


@pytest.fixture
def group(aws):
    """A group with one VM. Returns a function that gives its size, or None once it is gone."""
    image = aws.sets[-1].partition("=")[2]
    aws.client("ec2").create_launch_template(
        LaunchTemplateName=LABEL, LaunchTemplateData={"ImageId": image, "InstanceType": "g4dn.xlarge"}
    )
    aws.client("autoscaling").create_auto_scaling_group(
        AutoScalingGroupName=LABEL,
        LaunchTemplate={"LaunchTemplateName": LABEL},
        AvailabilityZones=[f"{REGION}a"],
        MinSize=0,
        MaxSize=1,
        DesiredCapacity=1,
    )
    return lambda: next((each["DesiredCapacity"] for each in aws.gateway.aws.groups()), None)


def test_a_refused_deletion_stops_the_bill_first_and_is_repeated(aws, group, monkeypatch):
    account = CloudAccount(Aws.logged_in())
    assert "Linux version" in account.provider.boot_log(LABEL, REGION)
    aws.gateway.aws.busy["DeleteAutoScalingGroup"] = 1000
    monkeypatch.setenv("SPOTFIT_GONE_SECONDS", "0")
    with pytest.raises(TransientError, match="ScalingActivityInProgress"):
        account.remove_group(LABEL, REGION)
    assert group() == 0
    aws.gateway.aws.busy["DeleteAutoScalingGroup"] = 2
    monkeypatch.setenv("SPOTFIT_GONE_SECONDS", "30")
    account.remove_group(LABEL, REGION)
    assert group() is None


def test_the_vm_proves_its_right_without_a_change_and_has_a_second_way_to_end(aws, group, tmp_path):
    iam, rights = aws.client("iam"), ["SetDesiredCapacity", "TerminateInstanceInAutoScalingGroup"]
    statement = {"Effect": "Allow", "Action": [f"autoscaling:{each}" for each in rights], "Resource": ["*"]}
    policy = json.dumps({"Version": "2012-10-17", "Statement": [statement]})
    iam.create_role(RoleName="spotfit-vm", AssumeRolePolicyDocument="{}")
    iam.put_role_policy(RoleName="spotfit-vm", PolicyName="spotfit-vm", PolicyDocument=policy)
    vm = OnVm(machine_of("aws", tmp_path, {"group": LABEL, "region": REGION}, gateway=aws.gateway.url))
    vm.prove_right()
    assert group() == 1

    aws.gateway.aws.denied.add("autoscaling:SetDesiredCapacity")
    for refused in (vm.prove_right, vm.ways_to_end()[0]):
        with pytest.raises(HTTPError, match="403"):
            refused()
    vm.ways_to_end()[1]()
    assert group() == 0
    assert not aws.gateway.unknown


def test_at_most_rests_on_the_dearest_zone_of_the_week(aws, caplog):
    proposal = proposal_for(runs.recipe(*aws.sets, "compute.max_hours=10"))
    assert proposal.most == 20  # $1.815, and a tenth for a rise, in whole cents
    proposal_for(runs.recipe(*aws.sets, "compute.price_per_hour=1"))
    assert "compute.price_per_hour is 1" in caplog.text


@pytest.mark.parametrize(
    ("message", "failure"),
    [
        ("Could not launch Spot Instances. MaxSpotInstanceCountExceeded - Max spot instance count", Failure.QUOTA),
        ("You have requested more vCPU capacity than your current vCPU limit of 0 allows", Failure.QUOTA),
        ("Could not launch Spot Instances. UnfulfillableCapacity - Unable to fulfill capacity", Failure.CAPACITY),
        ("Could not launch Spot Instances. SpotMaxPriceTooLow - Your Spot request price of 1", Failure.CAPACITY),
        ("Instance type (p5.48xlarge) is not supported in your requested Availability Zone", Failure.CAPACITY),
        ("The security group sg-1 does not exist. Launching EC2 instance failed.", Failure.LASTING),
        ("Client.InternalError: Client error on launch.", Failure.LASTING),
        ("You are not authorized to perform this operation.", Failure.LASTING),
        ("Something that has not been seen before.", None),
    ],
)
def test_a_failed_launch_is_classed(message, failure):
    assert Aws("123456789012").classify(message) is failure
