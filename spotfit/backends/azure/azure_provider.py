"""Azure as a provider: its login, names, state account, registry and vault, and the meaning of its errors."""

import base64
import json
import os
import re
import secrets
import shutil
import subprocess
import uuid
from typing import Any, Self

from spotfit.backends.azure.azure_api import LOGIN, RESOURCES, STORAGE, Api, retry_until_it_holds
from spotfit.backends.azure.scale_sets import AUTOSCALE, RUNS, SETS, ScaleSets
from spotfit.backends.azure.subscription import Subscription, needs
from spotfit.backends.backend_records import Failure, Lack, NotLoggedIn, Quota
from spotfit.backends.cloud.provider import BOOT_DISK_GB, Leftover, Provider, Rental, utc_text
from spotfit.backends.machine_kinds import Machine
from spotfit.errors import SpotfitError
from spotfit.remote.launch_records import Group, Launch
from spotfit.storage.locations import azure_account
from spotfit.storage.rest import call
from spotfit.storage.store import open_store

# Owning a subscription gives no right to the data in it.
DATA_ROLES = {
    "Storage Blob Data Contributor": "ba92f5b4-2d11-453d-a403-e96b0029c9fe",
    "Key Vault Secrets Officer": "b86a8fe4-44ce-4948-aee5-eccb2c155cd7",
}
# By Azure's codes, since a message also holds the run's name, which could be any word.
FAILURES = {
    Failure.LASTING: "RequestDisallowedBy|AuthorizationFailed|ImageNotFound|InvalidParameter|DisabledSubscription"
    "|MarketplacePurchaseEligibilityFailed|VMMarketplaceInvalidInput|ResourcePurchaseValidationFailed",
    Failure.QUOTA: r"QuotaExceeded|CountLimitReached|OperationNotAllowed[\s\S]*\s[Qq]uota",
    Failure.CAPACITY: "SkuNotAvailable|AllocationFailed|AllocationTimedOut|Overconstrained",
}
# The errors of a role or a registration that has not yet spread through Azure.
LATE = (
    "RoleDefinitionDoesNotExist|could not find role|PrincipalNotFound|MissingSubscriptionRegistration"
    "|AuthorizationPermissionMismatch"
)


class Azure(Provider):
    """One Azure subscription. A launch's group is a scale set, and a bucket is a storage account's one container."""

    name = "azure"
    scheme = "az"
    example_account = "00000000-0000-0000-0000-000000000000"
    regions = ("westus3", "eastus2", "southcentralus")
    region_pattern = r"[a-z]+\d?"
    ssh_rule = "azurerm_network_security_rule.ssh"
    quota_page = "https://portal.azure.com/#view/Microsoft_Azure_Capacity/QuotaMenuBlade/~/myQuotas"
    kept_resources = ("azurerm_storage_account.results", "azurerm_storage_container.results")

    def __init__(self, account: str) -> None:
        super().__init__(account)
        self.api = Api(account)
        self.subscription, self.sets = Subscription(self.api), ScaleSets(self.api)
        self.home_group = f"{self.api.subscription}/resourceGroups/spotfit"
        self.state_account = f"{self.home_group}/providers/Microsoft.Storage/storageAccounts/{self.state_bucket}"

    @classmethod
    def logged_in(cls) -> Self:
        os.environ.setdefault("AZURE_TOKEN_CREDENTIALS", "AzureCliCredential")  # no wait for a metadata service
        shown = shutil.which("az") and subprocess.run(["az", "account", "show", "-o", "json"], capture_output=True)
        if not shown or shown.returncode:
            raise NotLoggedIn(f"This machine is not logged in to Azure.\n{LOGIN}")
        provider = cls(os.environ.get("ARM_SUBSCRIPTION_ID") or json.loads(shown.stdout)["id"])
        provider.api.token()
        return provider

    def needs(self, machine: Machine, spot: bool) -> list[str]:
        return needs(machine, spot)

    def missing(self) -> list[Lack]:
        lacks = []
        try:
            self._load_sdks()
        except SpotfitError as error:
            lacks.append(Lack("azure libraries", str(error)))
        return lacks + self.subscription.missing()

    def _load_sdks(self) -> None:
        """Imports the management SDKs, so that a missing one is an error now."""
        _ = self.api.compute, self.api.monitor

    def prepare(self) -> None:
        self._load_sdks()  # nothing may be rented that could not be stopped
        self.subscription.register("Microsoft.Compute")  # for the quota; the base stack registers the rest

    def classify(self, error: str) -> Failure | None:
        return next((failure for failure, codes in FAILURES.items() if re.search(codes, error)), None)

    def is_late(self, error: str) -> bool:
        return bool(re.search(LATE, error))

    def address(self, bucket: str) -> str:
        return f"az://spotfit@{bucket}"

    def has_state_bucket(self) -> bool:
        container = f"{self.state_account}/blobServices/default/containers/spotfit"
        return self.api.request("GET", container, STORAGE, allow=(404,)) is not None

    def make_state_bucket(self, region: str) -> None:
        common = {"location": region, "tags": {"spotfit": "state"}}
        is_new = not self.has_state_bucket()
        if is_new:
            self.api.request("PUT", self.home_group, RESOURCES, json=common, allow=(409,))
        self._give_self_roles()  # before the account, which would otherwise lock out a start that was cut off
        if is_new:
            self._make_state_account(common)
        retry_until_it_holds(lambda: open_store(self.address(self.state_bucket)).read("base.json"))

    def _give_self_roles(self) -> None:
        """Gives this login the roles for the data in Spotfit's resource group. Its id is in its token."""
        payload = self.api.token().split(".")[1]
        principal = json.loads(base64.urlsafe_b64decode(payload + "==="))["oid"]
        for role in DATA_ROLES.values():
            name = uuid.uuid5(uuid.NAMESPACE_URL, f"{self.home_group} {role} {principal}")
            definition = f"{self.api.subscription}/providers/Microsoft.Authorization/roleDefinitions/{role}"
            grant = {"properties": {"roleDefinitionId": definition, "principalId": principal}}
            path = f"{self.home_group}/providers/Microsoft.Authorization/roleAssignments/{name}"
            # It has the role already, or must be given it by someone else.
            self.api.request("PUT", path, "2022-04-01", json=grant, allow=(403, 409))

    def _make_state_account(self, common: dict[str, Any]) -> None:
        self.subscription.register("Microsoft.Storage")
        closed = {"allowSharedKeyAccess": False, "allowBlobPublicAccess": False, "minimumTlsVersion": "TLS1_2"}
        account = common | {"sku": {"name": "Standard_LRS"}, "kind": "StorageV2", "properties": closed}
        retry_until_it_holds(lambda: self.api.request("PUT", self.state_account, STORAGE, json=account))
        service, versioned = f"{self.state_account}/blobServices/default", {"properties": {"isVersioningEnabled": True}}
        retry_until_it_holds(lambda: self.api.request("PUT", service, STORAGE, json=versioned))
        self.api.request("PUT", f"{service}/containers/spotfit", STORAGE, json={})

    def state_backend(self, key: str, home: str) -> dict[str, Any]:
        where = {"storage_account_name": self.state_bucket, "container_name": "spotfit", "key": f"{key}.tfstate"}
        return {"azurerm": where | {"subscription_id": self.account, "use_azuread_auth": True}}

    def grant_for(self, location: str) -> str | None:
        accounts = self.api.listed(f"{self.api.subscription}/providers/Microsoft.Storage/storageAccounts", STORAGE)
        return next((each["id"] for each in accounts if each["name"] == azure_account(location)), None)

    def example_outputs(self, region: str) -> dict[str, Any]:
        providers = f"{self.home_group}/providers"
        identities = f"{providers}/Microsoft.ManagedIdentity/userAssignedIdentities"
        return {
            "identity": f"{identities}/spotfit-vm",
            "timer_identity": f"{identities}/spotfit-timer",
            "client_id": self.example_account,
            "subnets": {region: f"{providers}/Microsoft.Network/virtualNetworks/spotfit-{region}/subnets/vms"},
        }

    def disk_gb(self, machine: Machine) -> int:
        return BOOT_DISK_GB  # a size with no NVMe has its scratch under /mnt, which is its temporary disk

    def run_variables(self, rental: Rental, base: dict[str, Any]) -> dict[str, Any]:
        return {
            "identity": base["identity"],
            "timer_identity": base["timer_identity"],
            "subnet": base["subnets"][rental.launch.region],
            "resource_group": RUNS,
            "start": utc_text(rental.launch.created),
            "public_key": rental.public_key,
        }

    def vm_settings(self, launch: Launch, home: str, base: dict[str, Any]) -> dict[str, str]:
        return {
            "client_id": base["client_id"],
            "container": f"https://{self.bucket}.blob.core.windows.net/spotfit",
            "secret": self._secret(launch.secret_name),
            "group": self.sets.id_of(SETS, launch.label),
            "autoscale": self.sets.id_of(AUTOSCALE, launch.label),
        }

    def container_env(self, home: str, base: dict[str, Any]) -> dict[str, str]:
        # As one of a chain, this credential gives the metadata service a single try of one second.
        return {"AZURE_CLIENT_ID": base["client_id"], "AZURE_TOKEN_CREDENTIALS": "ManagedIdentityCredential"}

    def quotas(self, machine: Machine, region: str, spot: bool) -> list[Quota]:
        return self.subscription.quotas(machine, region, spot)

    def zones(self, machine: Machine, region: str, spot: bool) -> list[str]:
        """The region itself, since a set that names no zone is placed in any."""
        return [region] if self.subscription.offers(machine, region, spot) else []

    def registry(self, home: str) -> str:
        return f"{self.bucket}.azurecr.io"

    def registry_login(self, home: str) -> tuple[str, str]:
        registry = self.registry(home)
        form = {"grant_type": "access_token", "service": registry, "access_token": self.api.token()}
        reply = call("POST", f"https://{registry}/oauth2/exchange", self.api.token, data=form)
        return self.example_account, reply["refresh_token"]

    def secret_name(self, label: str) -> str:
        """A name that is never used twice. A deleted secret keeps its name for a week, and a label can come again."""
        return f"{label}-{secrets.token_hex(4)}"

    def _secret(self, name: str) -> str:
        return f"https://{self.bucket}.vault.azure.net/secrets/{name}"

    def put_secret(self, name: str, home: str, value: str) -> None:
        secret = {"value": value, "tags": {"spotfit": "run"}}
        retry_until_it_holds(lambda: self.api.vault("PUT", self._secret(name), json=secret))

    def delete_secret(self, name: str, home: str) -> None:
        self.api.vault("DELETE", self._secret(name), allow=(404,))

    def group(self, label: str, region: str) -> Group | None:
        return self.sets.group(label)

    def start(self, label: str, region: str) -> None:
        """Does nothing: the autoscale setting, which also holds the deadline, has already asked for the VM."""

    def repair(self, label: str, region: str) -> str | None:
        return self.sets.repair(label)

    def boot_log(self, label: str, region: str) -> str:
        return self.sets.boot_log(label)

    def delete_group(self, label: str, region: str) -> None:
        self.sets.delete(label)

    def sweep(self, label: str, region: str) -> None:
        self.sets.sweep(label)

    def leftovers(self, regions: list[str]) -> list[Leftover]:
        return self.sets.leftovers()

    def labels(self, regions: list[str]) -> dict[str, str]:
        return self.sets.labels()
