"""Azure: Key Vault, the registry, the metadata service, and what an apply leaves. Resource Manager is beside it."""

import json
import re
import threading
from urllib.parse import parse_qsl

from tests.support.gateway.azure_manager import Manager, Refusal, identity_token
from tests.support.gateway.azure_sets import ScaleSets
from tests.support.gateway.azure_subscription import Subscription
from tests.support.gateway.requests import NO_TOKEN, Part, TofuError

CLIENT_ID = "11111111-1111-1111-1111-111111111111"
METADATA_VERSIONS = {
    "scheduledevents": ("2019-08-01", "2020-07-01"),
    "instance/compute/name": ("2021-02-01", "2021-12-13", "2023-07-01"),
    "identity/oauth2/token": ("2018-02-01",),
}


class Azure(Part):
    """Azure's part of the gateway. It hands Resource Manager's requests to `Manager`."""

    hosts = (
        r"management\.azure\.com|\w+\.(vault\.azure\.net|azurecr\.io|(\w+\.)?blob\.(core\.windows|storage\.azure)\.net)"
    )
    metadata_paths = "metadata"

    def __init__(self, world):
        super().__init__(world)
        self.manager = Manager()
        self.subscription, self.sets = Subscription(world, self.manager), ScaleSets(world, self.manager)
        self.deleted_secrets = set()
        self.late_roles = 0  # base applies that are still to fail, since a new role has not spread
        self.lock = threading.Lock()

    def tofu(self, arguments, variables):
        """The outputs of an apply or destroy, or a TofuError."""
        with self.lock:
            if "boot_script" not in variables:
                return self._base(variables)
            if arguments[0] == "apply":
                self.sets.apply(variables)
            else:
                self.sets.destroy(variables["name"])
        return {}

    def _base(self, variables):
        if self.late_roles:
            self.late_roles -= 1
            raise TofuError(
                "Error: unexpected status 400 (400 Bad Request) with error: RoleDefinitionDoesNotExist: "
                "The specified role definition with ID '5a1b' does not exist."
            )
        providers = f"/subscriptions/{variables['account']}/resourceGroups/spotfit/providers"
        identities = f"{providers}/Microsoft.ManagedIdentity/userAssignedIdentities"
        networks = f"{providers}/Microsoft.Network/virtualNetworks"
        return {
            "identity": f"{identities}/spotfit-vm",
            "timer_identity": f"{identities}/spotfit-timer",
            "client_id": CLIENT_ID,
            "subnets": {region: f"{networks}/spotfit-{region}/subnets/vms" for region in variables["regions"]},
        }

    def metadata(self, request):
        if not request.on("GET [^/]+/metadata/(.*)") or (path := request.found[1]) not in METADATA_VERSIONS:
            return None
        if request.headers.get("Metadata") != "true":
            return 400, {"error": "Bad request. Required metadata header not specified"}
        if request.query.get("api-version") not in METADATA_VERSIONS[path]:
            return 400, {"error": "Bad request. api-version is invalid or was not specified in the request."}
        if path == "instance/compute/name":
            return (200, "vm_0") if request.query.get("format") == "text" else (400, {"error": "Bad request."})
        if path == "identity/oauth2/token":
            if request.query.get("client_id") != CLIENT_ID or "resource" not in request.query:
                return 400, {"error": "invalid_request", "error_description": "Identity not found"}
            token = identity_token("vm", resource := request.query["resource"])
            reply = {"access_token": token, "expires_on": "4000000000", "resource": resource, "token_type": "Bearer"}
            return 200, reply, ("Content-Type", "application/json")
        # A freeze of this VM and the eviction of another are always on the list.
        listed = [("Freeze", "vm_0"), ("Preempt", "vm_1")]
        if self.world.event:
            listed.append((self.world.event, "vm_0"))
        return 200, {"Events": [{"EventType": kind, "Resources": [vm], "NotBefore": ""} for kind, vm in listed]}

    def api(self, request):
        try:
            if request.host.endswith(".blob.storage.azure.net"):
                return self.sets.console_blob(request)
            if request.host.endswith(".blob.core.windows.net"):
                self.manager.caller(request, "https://storage.azure.com")
                if "x-ms-version" not in request.headers:
                    raise Refusal(400, "MissingRequiredHeader", "A bearer token needs x-ms-version.")
                return self.forwarded(request)
            if request.on(r"POST (\w+\.azurecr\.io)/oauth2/exchange"):
                return self._registry_login(request.found[1], dict(parse_qsl(request.body.decode())))
            with self.lock:
                if request.on(r"(GET|PUT|DELETE) \w+\.vault\.azure\.net/secrets/([^/]+)"):
                    return self._secret(request, request.found[2])
                return self.manager.answer(request)
        except Refusal as refusal:
            return refusal.reply

    def _registry_login(self, registry, form):
        if (form.get("grant_type"), form.get("service")) != ("access_token", registry):
            return 400, {"errors": [{"code": "REQUEST_BODY_INVALID"}]}
        is_known = self.manager.holder(form.get("access_token"), "https://management.azure.com")
        return (200, {"refresh_token": "registry-password"}) if is_known else NO_TOKEN

    def _secret(self, request, name):
        secrets, caller = self.world.secrets, self.manager.caller(request, "https://vault.azure.net")
        if request.query.get("api-version") not in ("7.3", "7.4", "7.5", "7.6"):
            raise Refusal(400, "BadParameter", "The specified version is not recognized.")
        if not re.fullmatch("[0-9a-zA-Z-]{1,127}", name):
            raise Refusal(400, "BadParameter", f"The request URI contains an invalid name: {name}")
        if caller != "user" and request.command != "GET":
            raise Refusal(403, "Forbidden", "Caller is not authorized to perform action on resource.")
        if request.command == "PUT":
            if name in self.deleted_secrets:
                raise Refusal(409, "Conflict", f"Secret {name} is currently in a deleted but recoverable state.")
            secrets[name] = json.loads(request.body)["value"]
        if name not in secrets:
            raise Refusal(404, "SecretNotFound", f"A secret with (name/id) {name} was not found in this key vault.")
        if request.command == "DELETE":
            self.deleted_secrets.add(name)
            del secrets[name]
            return 200, {}
        return 200, {"value": secrets[name]}
