"""What a launch has on Azure: a scale set, its autoscale setting, an address prefix and a timer."""

import json
import re
import time
from collections import Counter
from datetime import UTC, datetime

from tests.support.gateway.azure_manager import RUNS, Refusal, Route, body_of, checked
from tests.support.gateway.requests import TofuError

SETS = "Microsoft.Compute/virtualMachineScaleSets"
AUTOSCALE = "Microsoft.Insights/autoscaleSettings"
PREFIXES = "Microsoft.Network/publicIPPrefixes"
TIMERS = "Microsoft.Logic/workflows"
ACTIVITY = "Microsoft.Insights/eventtypes"
# These refuse the request for a VM itself, so no instance is made, and only the activity log tells of them.
REFUSED_AT_ONCE = "(?i)quota|RequestDisallowedByPolicy"
REFUSED_IN_THE_APPLY = "SkuNotAvailable|PlatformImageNotFound"


class ScaleSets:
    """The routes for each launch's four resources, and the state behind them."""

    def __init__(self, world, manager):
        self.world, self.manager = world, manager
        self.beside = {AUTOSCALE: {}, PREFIXES: {}, TIMERS: {}}  # by kind and label: the run stack's variables
        self.failed = {}  # by label: the code and power state of its instance, whose provisioning has failed
        self.deleted = Counter()  # by label: its instances so far, so the id of the present one
        self.deleting = {}  # by label: the reads that will still show it
        self.conflicts = 0  # deletions of a set that are still to be refused
        self.is_locked = self.is_log_late = self.is_list_late = False
        self.reads, self.opened = Counter(), time.monotonic()
        self.console = ""
        one, instances = f"{RUNS}/providers/{SETS}/([^/]+)", f"{SETS}/virtualMachines"
        setting = f"{RUNS}/providers/{AUTOSCALE}/([^/]+)"
        manager.routes += [
            Route("GET", f"{RUNS}/providers/{SETS}", "compute", f"{SETS}/read", self.list_sets),
            Route("GET", one, "compute", f"{SETS}/read", self.read_set),
            Route("DELETE", one, "compute", f"{SETS}/delete", self.delete_set, ("forceDeletion",)),
            Route("POST", f"{one}/delete", "compute", f"{SETS}/delete/action", self.delete_vms, ("forceDeletion",)),
            Route("GET", f"{one}/virtualMachines", "compute", f"{instances}/read", self.list_vms, ("$expand",)),
            Route("GET", f"{one}/publicipaddresses", "set addresses", f"{SETS}/publicIPAddresses/read", self.addresses),
            Route(
                "POST",
                rf"{one}/virtualMachines/(\d+)/retrieveBootDiagnosticsData",
                "compute",
                f"{instances}/retrieveBootDiagnosticsData/action",
                self.diagnostics,
                ("sasUriExpirationTimeInMinutes",),
            ),
            Route("GET", setting, "autoscale", f"{AUTOSCALE}/read", self.read_autoscale),
            Route("PUT", setting, "autoscale", f"{AUTOSCALE}/write", self.write_autoscale),
            Route("DELETE", setting, "autoscale", f"{AUTOSCALE}/delete", self.delete_autoscale),
            Route(
                "GET",
                f"/providers/{ACTIVITY}/management/values",
                "activity",
                f"{ACTIVITY}/values/read",
                self.activity,
                ("$filter", "$select"),
            ),
            Route("GET", f"{RUNS}/resources", "resources", "Microsoft.Resources/resources/read", self.list_resources),
        ]
        for kind, service in ((PREFIXES, "network"), (TIMERS, "logic")):
            path = f"{RUNS}/providers/({kind})/([^/]+)"
            manager.routes.append(Route("GET", path, service, f"{kind}/read", self.read_beside))
            manager.routes.append(Route("DELETE", path, service, f"{kind}/delete", self.delete_beside))

    def apply(self, variables):
        """In the stack's order, so that a failure leaves what it would."""
        label = variables["name"]
        if variables.get("timer_identity"):
            self.beside[TIMERS][label] = variables
        self.beside[PREFIXES][label] = variables
        if re.search(REFUSED_IN_THE_APPLY, error := self.world.error(variables) or ""):
            raise TofuError(
                f"Error: creating Linux Virtual Machine Scale Set: unexpected status 409 with error: {error}"
            )
        self.world.groups.setdefault(label, {"wanted": 1}).update(variables)
        self.beside[AUTOSCALE][label] = variables

    def destroy(self, label):
        if not self.world.ignores_delete:
            for each in (self.world.groups, *self.beside.values()):
                each.pop(label, None)

    def _set(self, label):
        if label not in self.world.groups:
            raise Refusal(404, "ResourceNotFound", f"The Resource '{SETS}/{label}' was not found.")
        return self.world.groups[label]

    def _described(self, label):
        group = self._set(label)
        state = "Deleting" if label in self.deleting else "Succeeded"
        properties = {"provisioningState": state, "timeCreated": group.get("start", "2020-01-01T00:00:00Z")}
        return {"name": label, "location": group["region"], "tags": group.get("tags"), "properties": properties}

    def _go_on_deleting(self):
        for label, reads in list(self.deleting.items()):
            self.deleting[label] -= 1
            if not reads:
                del self.deleting[label]
                self.world.groups.pop(label, None)

    def list_sets(self, request):
        self._go_on_deleting()
        return 200, {"value": [self._described(label) for label in self.world.groups if not self.is_list_late]}

    def read_set(self, request, label):
        self._go_on_deleting()
        described = self._described(label)
        self.reads[label] += 1
        if self.reads[label] > 36 + 12 * (time.monotonic() - self.opened) / 60:  # the published limit for one set
            raise Refusal(429, "OperationNotAllowed", "The server rejected the request: too many requests.")
        return 200, described

    def delete_set(self, request, label):
        if label not in self.world.groups:
            return 204, ""
        if self.is_locked:
            raise Refusal(409, "ScopeLocked", "The scope cannot perform delete operation because it is locked.")
        if self.conflicts:
            self.conflicts -= 1
            raise Refusal(409, "OperationNotAllowed", "Another operation on the scale set is in progress.")
        if label in self.deleting:  # a set may be deleted only a few times a minute
            raise Refusal(429, "OperationNotAllowed", "The server rejected the request: too many requests.")
        if not self.world.ignores_delete:
            self.deleting[label], self.world.groups[label]["wanted"] = 1, 0
        return 202, "", ("Retry-After", "1")

    def _instance(self, label):
        """Its provisioning status and power state. A failed one stays, and satisfies autoscale, until it is deleted."""
        group = self._set(label)
        error = self.world.error(group) if group["wanted"] else None
        if error and not re.search(REFUSED_AT_ONCE, error):
            self.failed.setdefault(label, (error, None))
        if label in self.failed and group["wanted"]:
            return f"failed/{self.failed[label][0]}", self.failed[label][1]
        if self.world.has_vm(group) or (self.world.ignores_delete and group.get("had_vm")):
            group["had_vm"] = True
            return "succeeded", "running"
        return None

    def list_vms(self, request, label):
        if not (instance := self._instance(label)):
            return 200, {"value": []}
        provisioning, power = instance
        properties = {"provisioningState": provisioning.partition("/")[0].title()}
        if request.query.get("$expand") == "instanceView":
            statuses = [{"code": f"ProvisioningState/{provisioning}", "message": "See the code."}]
            if power:
                statuses.append({"code": f"PowerState/{power}"})
            properties["instanceView"] = {"statuses": statuses}
        return 200, {"value": [{"instanceId": str(self.deleted[label]), "properties": properties}]}

    def delete_vms(self, request, label):
        ids = body_of(request, required=["instanceIds"])["instanceIds"]
        self._set(label)
        if ids not in (["*"], [str(self.deleted[label])]):
            raise Refusal(400, "InvalidParameter", f"The provided instanceId {ids} is not an active instanceId.")
        self.deleted[label] += 1
        self.failed.pop(label, None)
        return 202, "", ("Retry-After", "1")

    def addresses(self, request, label):
        return 200, {"value": [{"properties": {"ipAddress": "127.0.0.1"}}] if self._instance(label) else []}

    def diagnostics(self, request, label, instance):
        if not self._instance(label) or int(instance) != self.deleted[label]:
            raise Refusal(404, "NotFound", "The entity was not found in this Azure location.")
        return 200, {"serialConsoleLogBlobUri": f"https://md.z1.blob.storage.azure.net/{label}.log?sig=SIGNATURE"}

    def console_blob(self, request):
        """A page blob, so it ends in zeros. Its signature is the only login that it takes."""
        if request.command != "GET" or request.query.get("sig") != "SIGNATURE" or "Authorization" in request.headers:
            return 403, "AuthenticationFailed"
        content = self.console.encode()
        return 200, content + bytes(-len(content) % 512)

    def read_autoscale(self, request, label):
        if not (variables := self.beside[AUTOSCALE].get(label)):
            raise Refusal(404, "ResourceNotFound", f"The Resource '{AUTOSCALE}/{label}' was not found.")
        wanted = self.world.groups.get(label, variables).get("wanted", 1)
        after, until = (
            {"name": name, "capacity": dict.fromkeys(("minimum", "maximum", "default"), str(size)), "rules": []}
            for name, size in (("after-the-deadline", 0), ("until-the-deadline", wanted))
        )
        until["fixedDate"] = {"timeZone": "UTC", "start": variables["start"], "end": variables["deadline"]}
        providers = f"{request.subscription}{RUNS}/providers"
        properties = {"profiles": [after, until], "enabled": True, "targetResourceUri": f"{providers}/{SETS}/{label}"}
        about = {"id": f"{providers}/{AUTOSCALE}/{label}", "name": label, "type": AUTOSCALE, "tags": variables["tags"]}
        return 200, about | {"location": variables["region"], "properties": properties}

    def write_autoscale(self, request, label):
        document = body_of(request, required=["location", "properties"], optional=["id", "name", "type", "tags"])
        properties = checked(document["properties"], required=["profiles", "targetResourceUri"], optional=["enabled"])
        self.manager.authorize(request, f"{SETS}/write", properties["targetResourceUri"], "LinkedAuthorizationFailed")
        group, sizes = self._set(properties["targetResourceUri"].rpartition("/")[2]), []
        for profile in properties["profiles"]:
            checked(profile, required=["name", "capacity", "rules"], optional=["fixedDate"])
            capacity = checked(profile["capacity"], required=["minimum", "default", "maximum"])
            if not int(capacity["minimum"]) <= int(capacity["default"]) <= int(capacity["maximum"]):
                raise Refusal(400, "InvalidCapacity", "The default must lie between the minimum and the maximum.")
            sizes.append(int(capacity["minimum"]))
        if properties.get("enabled"):  # which it is not by default
            group["wanted"] = max(sizes)
        self.beside[AUTOSCALE][label] = group | {"written": document}
        return self.read_autoscale(request, label)

    def delete_autoscale(self, request, label):
        return 200 if self.beside[AUTOSCALE].pop(label, None) else 204, ""

    def activity(self, request):
        allowed = r"eventTimestamp ge '([^']+)'(?: and eventTimestamp le '[^']+')? and resourceUri eq '.*/([^/']+)'"
        if not (asked := re.fullmatch(allowed, request.query.get("$filter", ""))):
            raise Refusal(400, "BadRequest", "The filter has a syntax that is not allowed.")
        datetime.fromisoformat(asked[1])
        group = self.world.groups.get(asked[2])
        # A refused request that has nothing to do with getting a VM is always on the list.
        failures = [(f"{SETS}/delete/action", "AuthorizationFailed")]
        if group and (error := self.world.error(group)) and not self.is_log_late:
            failures.append((f"{SETS}/write", error))
        events = [
            {
                "eventTimestamp": datetime.now(UTC).isoformat(),
                "operationName": {"value": operation},
                "status": {"value": "Failed"},
                "properties": {"statusMessage": json.dumps({"error": {"code": code, "message": "See the code."}})},
            }
            for operation, code in failures
        ]
        return 200, {"value": events}

    def list_resources(self, request):
        resources = [
            {"type": kind, "name": label, "location": each["region"], "tags": each.get("tags")}
            for kind, labels in ({SETS: self.world.groups} | self.beside).items()
            for label, each in labels.items()
        ]
        return 200, {"value": resources}

    def read_beside(self, request, kind, label):
        if label not in self.beside[kind]:
            raise Refusal(404, "ResourceNotFound", f"The Resource '{kind}/{label}' was not found.")
        return 200, {"name": label}

    def delete_beside(self, request, kind, label):
        if label not in self.beside[kind]:
            return 204, ""
        if kind == PREFIXES and label in self.world.groups:
            raise Refusal(400, "InUsePublicIpPrefixCannotBeDeleted", f"Public IP Prefix {label} is in use.")
        del self.beside[kind][label]
        return 202 if kind == PREFIXES else 200, ""
