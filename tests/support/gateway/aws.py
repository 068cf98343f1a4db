"""AWS: the metadata service, and what moto lacks or lets pass. The rest goes on to moto.

A VM calls SERVICE.REGION.amazonaws.com, and has only the rights of its role. The user's side calls /SERVICE.
"""

import json
import re
import secrets
from datetime import UTC, datetime, timedelta
from fnmatch import fnmatchcase
from urllib.parse import parse_qsl
from xml.sax.saxutils import escape

from tests.support.gateway.requests import Part

ACCOUNT, ROLE = "123456789012", "spotfit-vm"
VERSIONS = {"autoscaling": "2011-01-01", "ec2": "2016-11-15", "iam": "2010-05-08"}
TARGETS = {"ssm": "AmazonSSM", "ecr": "AmazonEC2ContainerRegistry_V20150921"}
QUOTA_CODES = ("L-3819A6DF", "L-7212CCBC", "L-DB2E81BA", "L-417A185B")


def _xml(**fields):
    return "".join(f"<{name}>{value}</{name}>" for name, value in fields.items())


def _result(action, **fields):
    return 200, _xml(**{f"{action}Response": _xml(**{f"{action}Result": _xml(**fields)})})


def _refusal(status, code, message):
    return status, _xml(ErrorResponse=_xml(Error=_xml(Type="Sender", Code=code, Message=escape(message))))


class Aws(Part):
    """AWS's part of the gateway. Its attributes are the faults that a test can turn on."""

    hosts, metadata_paths = r"service-quotas|autoscaling|ec2|iam|.*\.amazonaws\.com", "latest"

    def __init__(self, world):
        super().__init__(world)
        self.moto = self.client = None  # its address, and a function from a service to a client of it
        self.keys = {"AccessKeyId": "loopback", "SecretAccessKey": "loopback-only", "Token": ""}  # MinIO's own
        self.tokens, self.actions = set(), []
        self.missed = 0  # this many requests to the metadata service are throttled
        self.busy = {}  # by action: this many calls meet a scaling activity
        self.denied = set()  # actions that the organisation denies to everyone
        self.launch_error = None  # the message of a scaling activity that fails
        self.spot_prices = {"us-east-1a": [0.9, 1.2], "us-east-1b": [1.815, 1.5]}  # a week's, the newest last

    def metadata(self, request):
        if self.missed:
            self.missed -= 1
            return 429, ""
        if request.on("PUT [^/]+/latest/api/token"):
            seconds = request.headers.get("X-aws-ec2-metadata-token-ttl-seconds", "")
            if not (seconds.isdigit() and 1 <= int(seconds) <= 21600):
                return 400, ""
            self.tokens.add(token := secrets.token_urlsafe())
            return 200, token
        if request.headers.get("X-aws-ec2-metadata-token") not in self.tokens:
            return 401, ""
        if not request.on("GET [^/]+/latest/meta-data/(.*)"):
            return None
        match request.found[1]:
            case "spot/instance-action":
                return (200, {"action": "terminate", "time": "2030-01-01T00:00:00Z"}) if self.world.event else (404, "")
            case "instance-id":
                return 200, next(vm["InstanceId"] for group in self.groups() for vm in group["Instances"])
            case "iam/security-credentials/":
                return 200, ROLE
            case path if path == f"iam/security-credentials/{ROLE}":
                expiry = (datetime.now(UTC) + timedelta(hours=6)).strftime("%Y-%m-%dT%H:%M:%SZ")
                return 200, {"Code": "Success", "Type": "AWS-HMAC", **self.keys, "Expiration": expiry}
        return None

    def groups(self, *names):
        reply = self.client("autoscaling").describe_auto_scaling_groups(AutoScalingGroupNames=names)
        return reply["AutoScalingGroups"]

    def api(self, request):
        if request.host.startswith("s3."):
            return self.forwarded(request)  # MinIO checks the signature
        scope = re.search(r"Credential=[^/]+/\d{8}/([\w-]+)/(\w+)/aws4_request", request.headers["Authorization"] or "")
        if not scope:
            return _refusal(403, "MissingAuthenticationToken", "Request is missing Authentication Token")
        if request.command != "POST":
            return None
        region, service = scope.groups()
        if service == "servicequotas":
            return self.quota(request)
        is_vm = request.host != service
        if is_vm and request.host.removeprefix("api.") != f"{service}.{region}.amazonaws.com":
            return _refusal(403, "SignatureDoesNotMatch", "Credential should be scoped to the correct service.")
        if service in VERSIONS:
            arguments = dict(parse_qsl(request.body.decode()))
            action = arguments.get("Action") if arguments.get("Version") == VERSIONS[service] else None
        else:
            arguments = json.loads(request.body)
            target, _, action = request.headers.get("X-Amz-Target", "").partition(".")
            action = action if target == TARGETS.get(service) else None
        if not action:
            return None
        self.actions.append(action)
        right = f"{service}:{action}"
        if right in self.denied or (is_vm and not self.role_allows(right, self.resource(service, region, arguments))):
            return _refusal(403, "AccessDenied", f"User is not authorized to perform: {right}")
        if self.busy.get(action):
            self.busy[action] -= 1
            return _refusal(400, "ScalingActivityInProgress", "There are scaling activities in progress.")
        return self.own_reply(action, arguments) or request.pass_on(self.moto)

    def resource(self, service, region, arguments):
        """The ARN that a call is about, against which the VM's role is checked."""
        if service == "ssm":
            return f"arn:aws:ssm:{region}:{ACCOUNT}:parameter{arguments['Name']}"
        if service != "autoscaling":
            return "*"
        for group in self.groups():
            names = (group["AutoScalingGroupName"], *(vm["InstanceId"] for vm in group["Instances"]))
            if arguments.get("AutoScalingGroupName", arguments.get("InstanceId")) in names:
                return group["AutoScalingGroupARN"]
        return "*"

    def role_allows(self, right, resource):
        policy = self.client("iam").get_role_policy(RoleName=ROLE, PolicyName=ROLE)["PolicyDocument"]
        return any(
            right in statement["Action"] and any(fnmatchcase(resource, each) for each in statement["Resource"])
            for statement in policy["Statement"]
        )

    def quota(self, request):
        code = json.loads(request.body)["QuotaCode"]
        if request.headers["X-Amz-Target"] != "ServiceQuotasV20190624.GetServiceQuota" or code not in QUOTA_CODES:
            return None
        return 200, {"Quota": {"Value": self.world.quotas.get(code, 64)}}

    def own_reply(self, action, arguments):
        if action == "SetDesiredCapacity":
            if not (found := self.groups(arguments["AutoScalingGroupName"])):
                return _refusal(400, "ValidationError", "AutoScalingGroup name not found")
            if (wanted := int(arguments["DesiredCapacity"])) > (most := found[0]["MaxSize"]):
                message = f"New SetDesiredCapacity value {wanted} is above max value {most} for the AutoScalingGroup."
                return _refusal(400, "ValidationError", message)
        if action == "DescribeInstances" and self.launch_error:
            return 200, _xml(DescribeInstancesResponse=_xml(reservationSet=""))
        if action == "DescribeScalingActivities" and self.launch_error:
            failed = _xml(StatusCode="Failed", StatusMessage=escape(self.launch_error))
            return _result(action, Activities=_xml(member=failed))
        if action == "DescribeSpotPriceHistory":
            return self.spot_history(arguments)
        if action == "SimulatePrincipalPolicy":
            return self.simulation(arguments)
        return None

    def spot_history(self, arguments):
        """Windows costs more, and is listed too unless it is filtered out."""
        systems = {"Linux/UNIX": 1} | ({} if arguments.get("ProductDescription.1") == "Linux/UNIX" else {"Windows": 2})
        items = (
            _xml(availabilityZone=zone, productDescription=system, spotPrice=price * factor)
            for zone, prices in self.spot_prices.items()
            for price in prices
            for system, factor in systems.items()
        )
        listed = _xml(spotPriceHistorySet="".join(_xml(item=item) for item in items))
        return 200, _xml(DescribeSpotPriceHistoryResponse=listed)

    def simulation(self, arguments):
        if not re.fullmatch(r"arn:aws:iam::\d+:(user|role)/.+", arguments["PolicySourceArn"]):
            return _refusal(400, "InvalidInput", "Invalid Entity Arn")
        results = (
            _xml(EvalActionName=right, EvalDecision="explicitDeny" if right in self.denied else "allowed")
            for name, right in arguments.items()
            if name.startswith("ActionNames.")
        )
        listed = "".join(_xml(member=each) for each in results)
        return _result("SimulatePrincipalPolicy", EvaluationResults=listed, IsTruncated="false")
