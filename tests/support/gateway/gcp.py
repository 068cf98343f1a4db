"""Google Cloud: who may call which API, the metadata service, and what the stacks leave in the project."""

import re
from pathlib import Path

from tests.support.gateway.gcp_compute import Compute
from tests.support.gateway.gcp_rules import Refusal
from tests.support.gateway.gcp_services import Services
from tests.support.gateway.requests import NO_TOKEN, TOKEN, Part, TofuError

USER_TOKEN = "ya29.of-the-user"  # TOKEN is the VM's
BASE_STACK = Path(__file__).parents[3] / "infra/gcp/base/main.tf"
ROLE = "google_project_iam_custom_role.resize"
PREDEFINED_ROLES = {
    "roles/storage.objectUser": {"storage.objects.get", "storage.objects.create"},
    "roles/secretmanager.secretAccessor": {"secretmanager.versions.access"},
}
NEED_QUOTA_PROJECT = ("cloudquotas", "oslogin", "serviceusage")  # as they do from a person's default login


def rights_of_the_vm():
    """Those that the base stack grants."""
    stack = BASE_STACK.read_text()
    own = re.findall(r'"([\w.]+)"', re.search(r"permissions\s*=\s*\[(.*?)\]", stack, re.DOTALL)[1])
    return set(own).union(*(rights for role, rights in PREDEFINED_ROLES.items() if f'"{role}"' in stack))


class Gcp(Part):
    """Google's part of the gateway. It hands each request to `Compute` or `Services`."""

    hosts, metadata_paths = r".*\.googleapis\.com", "computeMetadata"

    def __init__(self, world):
        super().__init__(world)
        self.vm_rights, self.user_lacks = rights_of_the_vm(), set()
        self.apis_off = {"cloudquotas", "file", "oslogin"}
        self.is_role_name_taken = False  # as it is from 7 to 37 days after the role was deleted
        self.compute, self.services = Compute(world), Services(self)

    def tofu(self, arguments, variables):
        """The outputs of an apply or destroy, or a TofuError."""
        world, is_apply = self.world, arguments[0] == "apply"
        if "boot_script" not in variables:
            return self.base_stack(is_apply, arguments)
        if is_apply:
            world.groups.setdefault(variables["name"], {"wanted": 0}).update(variables)
        elif not world.ignores_delete:
            world.groups.pop(variables["name"], None)
        return {}

    def base_stack(self, is_apply, arguments):
        if not is_apply:
            self.is_role_name_taken |= f"-exclude={ROLE}" not in arguments
            return {}
        if "cloudresourcemanager" in self.apis_off:  # the provider reads the project through it
            raise TofuError(f"Error: googleapi: Error 403: {self.off('cloudresourcemanager')}")
        if self.is_role_name_taken:
            raise TofuError(
                "Error 400: You can't create a role with role_id (spotfitResize): it is marked for deletion"
            )
        return {"identity": "identity", "network": "spotfit"}

    def metadata(self, request):
        if request.headers.get("Metadata-Flavor") != "Google":
            return 403, "Missing required header: Metadata-Flavor"
        replies = {
            "preempted": str(bool(self.world.event)).upper(),
            "service-accounts/default/token": {"access_token": TOKEN, "expires_in": 3599, "token_type": "Bearer"},
        }
        if request.on("GET [^/]+/computeMetadata/v1/instance/(.*)") and request.found[1] in replies:
            return 200, replies[request.found[1]]
        return None

    def api(self, request):
        if request.on("POST oauth2.googleapis.com/token"):
            return 200, {"access_token": USER_TOKEN, "expires_in": 3600}
        is_user = request.headers.get("Authorization") == f"Bearer {USER_TOKEN}"
        if not (is_user or request.has_token):
            return NO_TOKEN
        if request.on("GET storage.googleapis.com/storage/v1/b/mine/iam/testPermissions"):
            return 200, {"permissions": [request.query["permissions"]]}
        if reply := self.forwarded(request):
            return reply
        try:
            self.check_api(request, is_user)
            for route in (*self.compute.routes(), *self.services.routes()):
                if found := request.on(route.pattern):
                    route.check(request, self.user_holds if is_user else self.vm_rights.__contains__)
                    return 200, route.answer(request, *found.groups())
        except Refusal as refusal:
            return refusal.reply
        return None

    def user_holds(self, right):
        return right not in self.user_lacks

    def check_api(self, request, is_user):
        api = request.host.partition(".")[0]
        if is_user and api in NEED_QUOTA_PROJECT and not request.headers.get("x-goog-user-project"):
            raise Refusal(403, f"The {request.host} API requires a quota project, which is not set by default.")
        if api in self.apis_off:
            raise Refusal(403, self.off(api), "accessNotConfigured")

    def off(self, api):
        return f"{api}.googleapis.com has not been used in this project before or it is disabled."
