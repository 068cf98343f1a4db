"""Compute Engine: managed groups and their instances, and what a cluster leaves in a project."""

import itertools
import json

from tests.support.gateway.gcp_rules import Refusal, Route, filtered, not_found, page_of

ZONES = ("us-central1-a", "us-east1-a")
LINK = "https://www.googleapis.com/compute/v1/projects/p"
PROJECT = "compute.googleapis.com/compute/v1/projects/[^/]+"
GROUP = f"{PROJECT}/regions/([^/]+)/instanceGroupManagers/([^/]+)"
INSTANCE = f"{PROJECT}/zones/([^/]+)/instances/([^/]+)"


def instance(name, machine, zone, labels, status="RUNNING", address="127.0.0.1"):
    return {
        "name": name,
        "machineType": f"{LINK}/zones/{zone}/machineTypes/{machine}",
        "zone": f"{LINK}/zones/{zone}",
        "labels": labels,
        "status": status,
        "networkInterfaces": [{"accessConfigs": [{"natIP": address} if status == "RUNNING" else {}]}],
    }


class Compute:
    """Compute Engine's routes, and the state behind them."""

    def __init__(self, world):
        self.world = world
        self.instances, self.disks, self.images = {}, {}, {}  # by name: those that no group owns
        self.templates, self.reservations = {}, {}
        self.busy = 0  # this many more changes are refused, as while another operation is under way
        self.failing = {}  # by a method's name: the code with which its operation fails, after it was accepted
        self.console = ""
        self.after_delete = lambda name: None
        self.operations, self.stock_out = {}, itertools.cycle(("STAGING", "STOPPING"))

    def routes(self):
        groups, listing = "compute.instanceGroupManagers", "filter pageToken"
        lists = {
            "instances": self.all_instances,
            "instanceGroupManagers": lambda: [self.manager(name) for name in list(self.world.groups)],
            "disks": lambda: list(self.disks.values()),
            "machineTypes": lambda: self.offered("a2-highgpu-1g", "a2-ultragpu-1g", "g2-standard-8", "n1-standard-8"),
            "acceleratorTypes": lambda: self.offered("nvidia-tesla-t4"),
        }
        return [
            *(
                Route(f"GET {PROJECT}/aggregated/({kind})", f"compute.{kind}.list", self.aggregated(items), listing)
                for kind, items in lists.items()
            ),
            Route(f"GET {PROJECT}", "compute.projects.get", lambda _: self.quotas("GPUS_ALL_REGIONS")),
            Route(f"GET {PROJECT}/regions/[^/]+", "compute.regions.get", self.region),
            Route(f"GET {GROUP}", f"{groups}.get", lambda _, *which: self.manager(self.find(*which))),
            Route(f"GET {GROUP}/listErrors", f"{groups}.get", self.errors),
            Route(f"POST {GROUP}/resize", f"{groups}.update", self.resize, "size"),
            Route(f"PATCH {GROUP}", f"{groups}.update", self.patch, fields="instanceLifecyclePolicy"),
            Route(f"DELETE {GROUP}", f"{groups}.delete compute.instanceGroups.delete", self.delete_group),
            Route(f"POST {PROJECT}/regions/[^/]+/operations/([^/]+)/wait", "compute.regionOperations.get", self.wait),
            Route(
                f"GET {INSTANCE}/serialPort", "compute.instances.getSerialPortOutput", self.serial_port, "port start"
            ),
            Route(f"DELETE {INSTANCE}", "compute.instances.delete", self.delete_instance),
            Route(f"DELETE {PROJECT}/zones/[^/]+/disks/([^/]+)", "compute.disks.delete", self.delete_disk),
            Route(f"GET {PROJECT}/global/images", "compute.images.list", self.list_images, listing),
            Route(f"DELETE {PROJECT}/global/images/([^/]+)", "compute.images.delete", self.delete_image),
            Route(f"GET {PROJECT}/global/instanceTemplates/([^/]+)", "compute.instanceTemplates.get", self.template),
            Route(f"GET {PROJECT}/zones/[^/]+/reservations/([^/]+)", "compute.reservations.get", self.reservation),
        ]

    def aggregated(self, items):
        def answer(request, kind):
            found, more = page_of(filtered(items(), request.query["filter"]), request)
            empty = {"warning": {"code": "NO_RESULTS_ON_PAGE"}}
            return {"items": {"zones/elsewhere": empty, "zones/here": {kind: found} if found else empty}, **more}

        return answer

    def offered(self, *names):
        return [{"name": name, "zone": f"{LINK}/zones/{zone}"} for name in names for zone in ZONES]

    def quotas(self, *metrics):
        return {"quotas": [{"metric": name, "limit": self.world.quotas.get(name, 2), "usage": 0} for name in metrics]}

    def region(self, _):
        return self.quotas("NVIDIA_A100_GPUS", "PREEMPTIBLE_NVIDIA_A100_GPUS")

    def all_instances(self):
        found = list(self.instances.values())
        for name, group in list(self.world.groups.items()):
            labels = group.get("labels", {"spotfit-launch": name})
            about = (f"{name}-x1z9", group["instance"], f"{group['region']}-a", labels)
            if self.world.has_vm(group):
                found.append(instance(*about))
            elif group["wanted"] and "EXHAUSTED" in self.world.error(group):  # each try is listed for a while
                found.append(instance(*about, next(self.stock_out)))
        return found

    def find(self, region, name):
        if self.world.groups.get(name, {}).get("region") != region:
            raise not_found(name)
        return name

    def manager(self, name):
        group = self.world.groups[name]
        return {
            "name": name,
            "region": f"{LINK}/regions/{group['region']}",
            "targetSize": group["wanted"],
            "instanceTemplate": f"{LINK}/global/instanceTemplates/{group.get('template', name)}",
            **({"description": json.dumps(group["tags"])} if "tags" in group else {}),
        }

    def errors(self, _, *which):
        if not (error := self.world.error(self.world.groups[self.find(*which)])):
            return {}
        code, _, message = error.partition(": ")
        return {"items": [{"timestamp": "2030-01-01T00:00:00.000-08:00", "error": {"code": code, "message": message}}]}

    def operate(self, method, name, change):
        if self.busy:
            self.busy -= 1
            raise Refusal(400, f"The resource '{name}' is not ready", "resourceNotReady")
        operation = {"name": f"operation-{len(self.operations)}", "operationType": method}
        self.operations[operation["name"]] = done = operation | {"status": "DONE"}
        if code := self.failing.get(method):
            done["error"] = {"errors": [{"code": code, "message": f"The {method} of {name} failed."}]}
        else:
            change()
        return operation | {"status": "RUNNING"}

    def wait(self, _, name):
        return self.named(self.operations, name)

    def resize(self, request, *which):
        group = self.world.groups[name := self.find(*which)]
        if not request.query.get("size", "").isdigit():
            raise Refusal(400, "Required field 'size' not specified", "required")
        return self.operate("resize", name, lambda: group.update(wanted=int(request.query["size"])))

    def patch(self, request, *which):
        group, policy = (
            self.world.groups[name := self.find(*which)],
            json.loads(request.body)["instanceLifecyclePolicy"],
        )
        if set(policy) - {"forceUpdateOnRepair", "onRepair"} or set(policy.get("onRepair", ())) - {"allowChangingZone"}:
            raise Refusal(400, f"Invalid JSON payload received: {policy}")
        if policy.get("onRepair") == {"allowChangingZone": "YES"} and policy.get("forceUpdateOnRepair") != "YES":
            raise Refusal(400, "A repair in another zone needs update on repair.")
        return self.operate("patch", name, lambda: group.update(lifecycle=policy))

    def delete_group(self, _, *which):
        name = self.find(*which)

        def delete():
            if not self.world.ignores_delete:
                del self.world.groups[name]

        return self.operate("delete", name, delete)

    def vm(self, zone, name):
        return self.named({vm["name"]: vm for vm in self.all_instances() if vm["zone"].endswith(f"/{zone}")}, name)

    def serial_port(self, _, zone, name):
        if self.vm(zone, name)["status"] != "RUNNING":
            raise Refusal(400, f"The resource '{name}' is not ready", "resourceNotReady")
        return {"contents": self.console, "start": "0", "next": str(len(self.console))}

    def delete_instance(self, _, zone, name):
        def delete():
            if not self.world.ignores_delete and self.instances.pop(name, None):  # a group would make its own again
                self.after_delete(name)

        self.vm(zone, name)
        return self.operate("delete", name, delete)

    def delete_disk(self, _, name):
        if self.named(self.disks, name).get("users"):
            raise Refusal(400, f"The disk resource '{name}' is already being used", "resourceInUseByAnotherResource")
        return self.operate("delete", name, lambda: self.disks.pop(name))

    def list_images(self, request):
        found, more = page_of(filtered(self.images.values(), request.query["filter"]), request)
        return {"items": found, **more} if found else {}

    def delete_image(self, _, name):
        self.named(self.images, name)
        return self.operate("delete", name, lambda: self.images.pop(name))

    def template(self, _, name):
        return self.named(self.templates, name)

    def reservation(self, _, name):
        return {"specificReservation": self.named(self.reservations, name)}

    def named(self, resources, name):
        if name not in resources:
            raise not_found(name)
        return resources[name]
