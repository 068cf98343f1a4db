"""An Azure subscription: its offer, providers, sizes, quotas and rights, and the account that holds the state."""

import re

from tests.support.gateway.azure_manager import Refusal, Route, body_of, checked

REGIONS = ("westus3", "eastus2", "southcentralus")
NAMESPACES = "Compute ContainerRegistry Insights KeyVault Logic ManagedIdentity Network Storage"
# Azure writes the families' names with and without spaces.
FAMILIES = {
    "Standard_NC24ads_A100_v4": "standard NCADSA100v4 Family",
    "Standard_NC48ads_A100_v4": "standard NCADSA100v4 Family",
    "Standard_NC40ads_H100_v5": "StandardNCadsH100v5Family",
    "Standard_NC8as_T4_v3": "Standard NCASv3_T4 Family",
}
GROUP = "/resourceGroups/[^/]+"
ACCOUNT = f"{GROUP}/providers/Microsoft.Storage/storageAccounts/[^/]+"
BLOBS = f"{ACCOUNT}/blobServices/default"
CONTAINER = f"{BLOBS}/containers/[^/]+"
STORAGE = "Microsoft.Storage/storageAccounts"
GUID = "[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"


class Subscription:
    """The routes for the subscription as a whole, and the state behind them."""

    def __init__(self, world, manager):
        self.world, self.manager = world, manager
        self.state, self.offer = "Enabled", "PayAsYouGo_2014-09-01"
        self.providers = {f"microsoft.{name.lower()}": "Registered" for name in NAMESPACES.split()}
        self.restrictions = {}  # by region: "Location" or "Zone"
        self.without_spot = set()  # regions
        compute, roles = "/providers/Microsoft.Compute", "Microsoft.Authorization/roleAssignments"
        manager.routes += [
            Route("GET", "", "subscriptions", "Microsoft.Resources/subscriptions/read", self.describe),
            Route("GET", "/providers/Microsoft.Authorization/permissions", "authorization", None, self.permissions),
            Route("GET", "/providers/([^/]+)", "resources", "Microsoft.Resources/providers/read", self.provider),
            Route("POST", "/providers/([^/]+)/register", "resources", None, self.register),
            Route("GET", f"{compute}/skus", "skus", "Microsoft.Compute/skus/read", self.skus, ("$filter",)),
            Route(
                "GET",
                f"{compute}/locations/([^/]+)/usages",
                "compute",
                "Microsoft.Compute/locations/usages/read",
                self.usages,
            ),
            Route(
                "PUT", f"({GROUP})", "resources", "Microsoft.Resources/subscriptions/resourceGroups/write", self.group
            ),
            Route("PUT", f"(({GROUP})/providers/{roles}/{GUID})", "authorization", f"{roles}/write", self.assign),
            Route("GET", f"/providers/{STORAGE}", "storage", f"{STORAGE}/read", self.accounts),
            Route("PUT", f"({ACCOUNT})", "storage", f"{STORAGE}/write", self.account),
            Route("PUT", f"({BLOBS})", "storage", f"{STORAGE}/blobServices/write", self.blobs),
            Route("PUT", f"({CONTAINER})", "storage", f"{STORAGE}/blobServices/containers/write", self.container),
            Route("GET", f"({CONTAINER})", "storage", f"{STORAGE}/blobServices/containers/read", self.read),
        ]

    def describe(self, request):
        return 200, {"state": self.state, "subscriptionPolicies": {"quotaId": self.offer}}

    def permissions(self, request):
        return 200, {"value": self.manager.rights[self.manager.caller(request)]}

    def provider(self, request, namespace):
        if not (state := self.providers.get(namespace.lower())):
            raise Refusal(404, "InvalidResourceNamespace", f"The resource namespace '{namespace}' is invalid.")
        if state == "Registering":
            self.providers[namespace.lower()] = "Registered"
        return 200, {"namespace": namespace, "registrationState": state}

    def register(self, request, namespace):
        self.manager.authorize(request, f"{namespace}/register/action", "")
        if self.providers[namespace.lower()] == "NotRegistered":
            self.providers[namespace.lower()] = "Registering"
        return 200, {"namespace": namespace, "registrationState": self.providers[namespace.lower()]}

    def skus(self, request):
        named = re.fullmatch(r"location eq '(\w+)'", request.query.get("$filter", ""))  # any other filter is ignored
        regions = [region for region in REGIONS if not named or region == named[1]]
        disks = [{"resourceType": "disks", "name": "Premium_LRS", "locations": regions, "restrictions": []}]
        return 200, {"value": disks + [self._sku(size, region) for size in FAMILIES for region in regions]}

    def _sku(self, size, region):
        restrictions = []
        if kind := self.restrictions.get(region):
            where = {"locations": [region], **({"zones": ["1", "2", "3"]} if kind == "Zone" else {})}
            reason = "NotAvailableForSubscription"
            restrictions = [{"type": kind, "values": [region], "restrictionInfo": where, "reasonCode": reason}]
        return {
            "resourceType": "virtualMachines",
            "name": size,
            "locations": [region.title()],  # their case varies
            "capabilities": [{"name": "LowPriorityCapable", "value": str(region not in self.without_spot)}],
            "restrictions": restrictions,
        }

    def usages(self, request, region):
        if region not in REGIONS:
            raise Refusal(400, "NoRegisteredProviderFound", f"No provider found for location '{region}'.")
        if self.providers["microsoft.compute"] != "Registered":
            return 200, {"value": []}
        quotas, used = self.world.quotas, self.world.used
        usages = [
            {"name": {"value": name}, "limit": quotas.get(name, 48), "currentValue": used.get(name, 0), "unit": "Count"}
            for name in dict.fromkeys(("cores", "lowPriorityCores", *FAMILIES.values()))
        ]
        return 200, {"value": usages}

    def _make(self, path, parent, document):
        if parent and parent not in self.world.made:
            raise Refusal(404, "ParentResourceNotFound", f"'{parent}' could not be found.")
        self.world.made[path] = document
        return 200, document

    def read(self, request, path):
        if path not in self.world.made:
            raise Refusal(404, "ResourceNotFound", f"'{path}' was not found.")
        return 200, self.world.made[path]

    def group(self, request, path):
        return self._make(path, None, body_of(request, required=["location"], optional=["tags"]))

    def assign(self, request, path, group):
        document = body_of(request, required=["properties"])
        checked(document["properties"], required=["roleDefinitionId", "principalId"], optional=["principalType"])
        return self._make(path, group, document)

    def accounts(self, request):
        paths = (path for path in self.world.made if re.fullmatch(ACCOUNT, path))
        return 200, {"value": [{"id": request.subscription + path, "name": path.rpartition("/")[2]} for path in paths]}

    def account(self, request, path):
        if self.providers["microsoft.storage"] == "NotRegistered":
            raise Refusal(409, "MissingSubscriptionRegistration", "Not registered to use 'Microsoft.Storage'.")
        if not re.fullmatch("[a-z0-9]{3,24}", path.rpartition("/")[2]):
            raise Refusal(400, "AccountNameInvalid", "Use 3 to 24 numbers and lower-case letters.")
        document = body_of(request, required=["location", "sku", "kind"], optional=["tags", "properties"])
        settings = ["allowSharedKeyAccess", "allowBlobPublicAccess", "minimumTlsVersion"]
        checked(document.get("properties", {}), required=[], optional=settings)
        return self._make(path, path.partition("/providers/")[0], document)

    def blobs(self, request, path):
        document = body_of(request, required=["properties"])
        checked(document["properties"], required=[], optional=["isVersioningEnabled"])
        return self._make(path, path.partition("/blobServices/")[0], document)

    def container(self, request, path):
        document = body_of(request, required=[], optional=["properties"])
        return self._make(path, path.partition("/blobServices/")[0], document)
