"""Which of the rights that a launch uses an AWS login lacks."""

from spotfit.backends.aws.aws_api import call

# By resource, a sample of each kind of right that a launch uses.
RIGHTS = {
    "*": [
        "ec2:CreateVpc",
        "ec2:CreateSecurityGroup",
        "ec2:CreateLaunchTemplate",
        "ec2:RunInstances",
        "ec2:DescribeInstances",
        "ec2:DescribeSpotPriceHistory",
        "ecr:GetAuthorizationToken",
        "servicequotas:GetServiceQuota",
    ],
    "arn:aws:autoscaling:{region}:{account}:autoScalingGroup:*:autoScalingGroupName/spotfit-run": [
        "autoscaling:CreateAutoScalingGroup",
        "autoscaling:PutScheduledUpdateGroupAction",
        "autoscaling:SetDesiredCapacity",
        "autoscaling:DeleteAutoScalingGroup",
    ],
    "arn:aws:s3:::{bucket}": ["s3:CreateBucket", "s3:ListBucket"],
    "arn:aws:ecr:{region}:{account}:repository/spotfit": ["ecr:CreateRepository", "ecr:PutImage"],
    "arn:aws:ssm:{region}:{account}:parameter/spotfit/run": ["ssm:PutParameter", "ssm:DeleteParameter"],
    "arn:aws:iam::{account}:role/spotfit-vm": ["iam:CreateRole", "iam:PutRolePolicy", "iam:PassRole"],
    "arn:aws:iam::{account}:instance-profile/spotfit-vm": ["iam:CreateInstanceProfile"],
}


def denied_rights(account: str, bucket: str, region: str) -> list[str]:
    """The rights that IAM's simulator denies this login. One that depends on a condition is taken to be allowed."""
    caller = call("sts", region, "get_caller_identity")["Arn"].split(":", 5)[5]
    if caller == "root":
        return []
    principal = f"arn:aws:iam::{account}:{caller}"
    if caller.startswith("assumed-role/"):  # a session's name lacks its role's path
        principal = call("iam", region, "get_role", RoleName=caller.split("/")[1])["Role"]["Arn"]
    denied = []
    for pattern, actions in RIGHTS.items():
        resource = pattern.format(account=account, bucket=bucket, region=region)
        asked = {"PolicySourceArn": principal, "ActionNames": actions, "ResourceArns": [resource]}
        for result in call("iam", region, "simulate_principal_policy", (), **asked)["EvaluationResults"]:
            if result["EvalDecision"] != "allowed" and not result.get("MissingContextValues"):
                denied.append(result["EvalActionName"])
    return denied
