"""AWS as its VM sees it, through the REST APIs, since the VM has no SDK."""

from __future__ import annotations

import base64
import hashlib
import hmac
import json
import time
from typing import Any, Callable
from urllib.error import HTTPError
from urllib.parse import quote, urlencode

from .machine import has_status
from .vm_provider import VmProvider

METADATA = "http://169.254.169.254/latest"


class Provider(VmProvider):
    """S3, Parameter Store, ECR and an Auto Scaling group."""

    scratch_model = "Amazon EC2 NVMe Instance Storage"

    def _metadata(self, path: str) -> bytes:
        """Asks the metadata service, with a new token each time, so that none can expire."""
        token = self.machine.fetch("PUT", f"{METADATA}/api/token", {"X-aws-ec2-metadata-token-ttl-seconds": "60"}, b"")
        return self.machine.fetch("GET", f"{METADATA}/meta-data/{path}", {"X-aws-ec2-metadata-token": token.decode()})

    def _call(self, service: str, method: str, path: str, body: bytes, headers: dict[str, str]) -> Any:
        """Sends a request as the VM's role, signed with Signature Version 4."""
        role = self._metadata("iam/security-credentials/").decode().split()[0]
        keys = json.loads(self._metadata(f"iam/security-credentials/{role}"))
        region = self.own["region" if service == "autoscaling" else "home"]
        host = f"{'api.ecr' if service == 'ecr' else service}.{region}.amazonaws.com"
        now, digest = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime()), hashlib.sha256(body).hexdigest()
        headers = {**headers, "host": host, "x-amz-date": now, "x-amz-content-sha256": digest}
        if keys["Token"]:
            headers["x-amz-security-token"] = keys["Token"]
        names, scope = ";".join(sorted(headers)), f"{now[:8]}/{region}/{service}/aws4_request"
        listed = "".join(f"{name}:{headers[name]}\n" for name in sorted(headers))
        request = hashlib.sha256("\n".join((method, path, "", listed, names, digest)).encode()).hexdigest()
        key = f"AWS4{keys['SecretAccessKey']}".encode()
        # The scope's parts derive the signing key, and the last round signs with it.
        for part in (*scope.split("/"), f"AWS4-HMAC-SHA256\n{now}\n{scope}\n{request}"):
            key = hmac.digest(key, part.encode(), "sha256")
        headers["authorization"] = (
            f"AWS4-HMAC-SHA256 Credential={keys['AccessKeyId']}/{scope}, SignedHeaders={names}, Signature={key.hex()}"
        )
        return self.machine.open(method, f"https://{host}{path}", headers, None if method == "GET" else body)

    def _json(self, service: str, target: str, arguments: dict[str, Any]) -> Any:
        headers = {"content-type": "application/x-amz-json-1.1", "x-amz-target": target}
        return json.load(self._call(service, "POST", "/", json.dumps(arguments).encode(), headers))

    def open(self, name: str) -> Any:
        return self._call("s3", "GET", quote(f"/{self.own['bucket']}/{name}"), b"", {})

    def write(self, name: str, content: bytes, if_absent: bool = False) -> None:
        headers = {"content-type": "text/plain"}
        if if_absent:
            headers["if-none-match"] = "*"
        self._call("s3", "PUT", quote(f"/{self.own['bucket']}/{name}"), content, headers).close()

    def secret(self) -> str:
        arguments = {"Name": self.own["secret"], "WithDecryption": True}
        return self._json("ssm", "AmazonSSM.GetParameter", arguments)["Parameter"]["Value"]

    def registry_login(self) -> tuple[str, str]:
        reply = self._json("ecr", "AmazonEC2ContainerRegistry_V20150921.GetAuthorizationToken", {})
        token = base64.b64decode(reply["authorizationData"][0]["authorizationToken"]).decode()
        user, _, password = token.partition(":")
        return user, password

    def notice(self) -> str | None:
        try:
            return f"a spot eviction ({json.loads(self._metadata('spot/instance-action'))['action']})"
        except OSError as error:
            if has_status(error, 404):
                return None
            raise

    def _scale(self, action: str, **arguments: object) -> None:
        body = urlencode({"Action": action, "Version": "2011-01-01", **arguments}).encode()
        self._call("autoscaling", "POST", "/", body, {"content-type": "application/x-www-form-urlencoded"}).close()

    def _resize(self, size: int) -> None:
        self._scale("SetDesiredCapacity", AutoScalingGroupName=self.own["group"], DesiredCapacity=size)

    def prove_right(self) -> None:
        """Asks for more than the group's maximum of 1. Only a caller with the right is told that it is too many."""
        try:
            self._resize(2)
        except HTTPError as error:
            if b"ValidationError" not in error.read():
                raise

    def end_group(self) -> None:
        self._resize(0)

    def leave_group(self) -> None:
        vm = self._metadata("instance-id").decode()
        self._scale("TerminateInstanceInAutoScalingGroup", InstanceId=vm, ShouldDecrementDesiredCapacity="true")

    def ways_to_end(self) -> list[Callable[[], None]]:
        return [self.end_group, self.leave_group]
