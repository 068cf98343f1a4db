"""What an Azure subscription has and lacks: its offer, rights, providers, sizes and quotas."""

import time
from collections.abc import Callable
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any

from spotfit.backends.azure.azure_api import COMPUTE, RESOURCES, ROLE_SECONDS, Api
from spotfit.backends.backend_records import Lack, Quota
from spotfit.backends.machine_kinds import Machine
from spotfit.console import log
from spotfit.errors import SpotfitError, TransientError, first_few
from spotfit.remote.launch_records import poll_seconds

# Each provider that the stacks use, with what they make in it.
MADE = {
    "Microsoft.Compute": ("virtualMachineScaleSets",),
    "Microsoft.ContainerRegistry": ("registries",),
    "Microsoft.Insights": ("autoscaleSettings",),
    "Microsoft.KeyVault": ("vaults",),
    "Microsoft.Logic": ("workflows",),
    "Microsoft.ManagedIdentity": ("userAssignedIdentities",),
    "Microsoft.Network": ("virtualNetworks", "networkSecurityGroups", "publicIPPrefixes"),
    "Microsoft.Storage": ("storageAccounts",),
}
ACTIONS = (
    "Microsoft.Authorization/roleAssignments/write",
    "Microsoft.Authorization/roleDefinitions/write",
    "Microsoft.Resources/subscriptions/resourceGroups/write",
    "Microsoft.ManagedIdentity/userAssignedIdentities/assign/action",
    *(f"{provider}/{kind}/{verb}" for provider in MADE for kind in MADE[provider] for verb in ("write", "delete")),
)
ROLES = "Owner on the subscription, or Contributor with User Access Administrator"
FREE_OFFERS = ("FreeTrial_", "AzureForStudents_")
FREE_OFFER = "A free trial or student subscription cannot rent spot VMs.\nUpgrade it to pay-as-you-go."


def quota_names(machine: Machine, spot: bool) -> list[tuple[str, str, bool]]:
    """Each quota's key, its name in the portal, and whether it binds. Microsoft counts a spot VM in its own alone."""
    standard = [("cores", "Total Regional vCPUs", not spot), (machine.quota, f"{machine.quota} vCPUs", not spot)]
    return [("lowPriorityCores", "Total Regional Spot vCPUs", True), *standard] if spot else standard


def needs(machine: Machine, spot: bool) -> list[str]:
    """What a subscription must have to rent this, a line each."""
    quotas = " and ".join(f"{machine.vcpus} {name}" for _, name, binds in quota_names(machine, spot) if binds)
    return [
        "The Azure CLI, logged in with `az login`",
        "A paid subscription, not a free trial",
        ROLES,
        f"Quota in the region: {quotas}, and 2 public addresses",
        f"These providers, which `train` registers: {', '.join(MADE)}",
    ]


class Subscription:
    """Questions to one subscription. A provider is here one of Azure's services, such as Microsoft.Compute."""

    def __init__(self, api: Api) -> None:
        self.api, self.providers = api, f"{api.subscription}/providers"
        self.sizes: dict[str, dict[str, Any]] = {}
        """By region and name. A region's list is megabytes."""

    @cached_property
    def about(self) -> dict[str, Any]:
        return self.api.request("GET", self.api.subscription, "2022-12-01")

    @property
    def is_free(self) -> bool:
        return self.about.get("subscriptionPolicies", {}).get("quotaId", "").startswith(FREE_OFFERS)

    def offers(self, machine: Machine, region: str, spot: bool) -> bool:
        """Whether this subscription may rent the size in the region, on these terms."""
        if region not in self.sizes:
            path = f"{self.providers}/Microsoft.Compute/skus?$filter=location eq '{region}'"
            skus = self.api.listed(path, "2021-07-01")
            self.sizes[region] = {each["name"]: each for each in skus if each["resourceType"] == "virtualMachines"}
        if not (size := self.sizes[region].get(machine.name)):
            return False
        # A restriction of zones does not touch a set that names none.
        is_barred = any(each["type"] == "Location" for each in size.get("restrictions") or ())
        capabilities = {each["name"]: each["value"] for each in size.get("capabilities") or ()}
        return not is_barred and not (spot and capabilities.get("LowPriorityCapable") == "False")

    def quotas(self, machine: Machine, region: str, spot: bool) -> list[Quota]:
        if spot and self.is_free:
            raise SpotfitError(FREE_OFFER)
        if not (usages := self.api.listed(f"{self.providers}/Microsoft.Compute/locations/{region}/usages", COMPUTE)):
            raise SpotfitError(
                f"Azure lists no quota in {region} until Microsoft.Compute is registered.\n"
                "`train` does that, and so does `az provider register --namespace Microsoft.Compute`."
            )
        by_name = {usage["name"]["value"].replace(" ", "").lower(): usage for usage in usages}
        quotas = []
        for key, name, binds in quota_names(machine, spot):
            usage = by_name.get(key.lower(), {"limit": 0, "currentValue": 0})
            limit, used = float(usage["limit"]), float(usage["currentValue"])
            quotas.append(Quota(f"{name} ({key})", limit, used, machine.vcpus, is_binding=binds))
        return quotas

    def is_registered(self, provider: str) -> bool:
        return self.api.request("GET", f"{self.providers}/{provider}", RESOURCES)["registrationState"] == "Registered"

    def register(self, provider: str) -> None:
        """Turns a provider on for the subscription, and waits for that."""
        if self.is_registered(provider):
            return
        log.info("Registering %s with the subscription, which is free and can take some minutes.", provider)
        self.api.request("POST", f"{self.providers}/{provider}/register", RESOURCES)
        deadline = time.monotonic() + ROLE_SECONDS
        while not self.is_registered(provider):
            if time.monotonic() > deadline:
                raise TransientError(f"Azure is still registering {provider}.\nRun this again in a few minutes.")
            time.sleep(poll_seconds())

    def missing(self) -> list[Lack]:
        checks: dict[str, Callable[[], str | None]] = {
            "subscription": self._state_lack,
            "offer": lambda: FREE_OFFER if self.is_free else None,
            "rights": self._rights_lack,
            "providers": self._providers_lack,
        }
        lacks = []
        for name, check in checks.items():
            try:
                if message := check():
                    lacks.append(Lack(name, message, is_binding=name != "providers"))
            except SpotfitError as error:
                lacks.append(Lack(name, f"This could not be checked: {error}", is_binding=False))
        return lacks

    def _state_lack(self) -> str | None:
        state = self.about["state"]
        if state in ("Enabled", "PastDue"):  # in the others nothing can be made
            return None
        return f"The subscription's state is {state}.\nEnable it in the portal, or use `az account set` for another."

    def _rights_lack(self) -> str | None:
        roles = self.api.listed(f"{self.providers}/Microsoft.Authorization/permissions", "2022-04-01", allow=())
        if not (lacking := [action for action in ACTIONS if not any(_allows(role, action) for role in roles)]):
            return None
        return f"This login lacks {first_few(lacking)}.\nAsk for {ROLES}."

    def _providers_lack(self) -> str | None:
        if not (unregistered := [provider for provider in MADE if not self.is_registered(provider)]):
            return None
        return f"Not yet registered: {', '.join(unregistered)}.\n`train` registers them."


def _allows(role: dict[str, Any], action: str) -> bool:
    """Whether a role's patterns allow an action, and its exceptions do not take that back."""

    def names(patterns: list[str]) -> bool:
        return any(fnmatchcase(action.lower(), pattern.lower()) for pattern in patterns)

    return names(role["actions"]) and not names(role.get("notActions") or [])
