"""Google's other APIs: the project's settings, quotas, Filestore, OS Login, secrets and buckets."""

import base64
import json
from urllib.parse import parse_qs, urlsplit

from tests.support.gateway.gcp_rules import Refusal, Route, not_found, page_of

EMAIL, POSIX_NAME = "me@example.org", "me_example_org"
KNOWN_APIS = (
    "artifactregistry cloudbilling cloudquotas cloudresourcemanager cloudscheduler compute file iam logging oslogin "
    "secretmanager serviceusage storage"
)
BUCKET_FIELDS = "name location labels versioning iamConfiguration hierarchicalNamespace softDeletePolicy"


class Services:
    """The routes of every Google API but Compute Engine, and the state behind them."""

    def __init__(self, google):
        self.google, self.world = google, google.world
        self.has_billing = True
        self.limits = {"HighScaleSSDStorageGibPerRegion": 20480, "PREEMPTIBLE-NVIDIA-B200-GPUS-per-project-region": 16}
        self.filestores, self.buckets, self.ssh_keys = {}, {}, []
        self.secret_names, self.pending = set(), {}

    def routes(self):
        usage, secrets = "serviceusage.googleapis.com/v1", "secretmanager.googleapis.com/v1/projects/[^/]+/secrets"
        filestore = "file.googleapis.com/v1/(projects/[^/]+/locations/[^/]+/instances/[^/]+)"
        user, buckets = f"oslogin.googleapis.com/v1/users/{EMAIL}", "storage.googleapis.com/storage/v1/b"
        quota = "cloudquotas.googleapis.com/v1/projects/[^/]+/locations/global/services/[^/]+/quotaInfos/([^/]+)"
        rights = "cloudresourcemanager.googleapis.com/v1/projects/[^/]+:testIamPermissions"
        billing = "cloudbilling.googleapis.com/v1/projects/[^/]+/billingInfo"
        filestores = "file.googleapis.com/v1/projects/[^/]+/locations/-/instances"
        services, objects = f"{usage}/projects/[^/]+/services", "storage/v1/b/[^/]+/o"
        return [
            Route("POST oauth2.googleapis.com/tokeninfo", "", lambda _: {"email": EMAIL}),
            Route(f"GET {services}:batchGet", "serviceusage.services.get", self.list_apis, "names"),
            Route(f"POST {services}:batchEnable", "serviceusage.services.enable", self.enable, fields="serviceIds"),
            Route(r"GET (?:serviceusage|file)\.googleapis.com/v1/(.*operations/[^/]+)", "", self.operation),
            Route(f"POST {rights}", "", self.test_rights, fields="permissions"),
            Route(f"GET {billing}", "resourcemanager.projects.get", lambda _: {"billingEnabled": self.has_billing}),
            Route(f"GET {quota}", "cloudquotas.quotas.get", self.quota),
            Route(f"GET {filestores}", "file.instances.list", self.list_filestores, "pageToken"),
            Route(f"PATCH {filestore}", "file.instances.update", self.patch, "updateMask", "deletionProtectionEnabled"),
            Route(f"DELETE {filestore}", "file.instances.delete", self.delete_filestore),
            Route(f"POST {user}:importSshPublicKey", "", self.import_key, "projectId", "key"),
            Route(f"GET {user}/loginProfile", "", self.profile, "projectId"),
            Route(f"POST {secrets}", "secretmanager.secrets.create", self.new_secret, "secretId", "replication labels"),
            Route(f"POST {secrets}/([^/]+):addVersion", "secretmanager.versions.add", self.add, fields="payload"),
            Route(f"GET {secrets}/([^/]+)/versions/latest:access", "secretmanager.versions.access", self.secret),
            Route(f"DELETE {secrets}/([^/]+)", "secretmanager.secrets.delete", self.delete_secret),
            Route(f"GET {buckets}", "storage.buckets.list", self.list_buckets, "project prefix pageToken"),
            Route(f"POST {buckets}", "storage.buckets.create", self.new_bucket, "project", BUCKET_FIELDS),
            Route(f"GET {buckets}/([^/]+)", "storage.buckets.get", self.bucket),
            Route(f"GET storage.googleapis.com/download/{objects}/(.+)", "storage.objects.get", self.download),
            Route(
                f"POST storage.googleapis.com/upload/{objects}",
                "storage.objects.create",
                self.upload,
                "uploadType name ifGenerationMatch",
                "*",
            ),
        ]

    def later(self, parent, change):
        """An operation whose change holds only once it is seen to be done."""
        self.pending[name := f"{parent}operations/{len(self.world.requests)}"] = change
        return {"name": name}

    def operation(self, _, name):
        self.pending.pop(name)()
        return {"name": name, "done": True}

    def api_of(self, service):
        if (api := service.removesuffix(".googleapis.com")) == service or api not in KNOWN_APIS.split():
            raise Refusal(403, f"Not found or permission denied for service(s): {service}.")
        return api

    def list_apis(self, request):
        names = [name.rpartition("/services/")[2] for name in parse_qs(urlsplit(request.path).query)["names"]]
        states = ("DISABLED" if self.api_of(name) in self.google.apis_off else "ENABLED" for name in names)
        return {"services": [{"config": {"name": name}, "state": next(states)} for name in names]}

    def enable(self, request):
        apis = set(map(self.api_of, json.loads(request.body)["serviceIds"]))
        return self.later("", lambda: self.google.apis_off.difference_update(apis))

    def test_rights(self, request):
        held = [right for right in json.loads(request.body)["permissions"] if right not in self.google.user_lacks]
        return {"permissions": held} if held else {}

    def quota(self, _, name):
        if name not in self.limits:
            raise not_found(name)
        return {
            "dimensionsInfos": [{"details": {"value": str(self.limits[name])}, "applicableLocations": ["us-central1"]}]
        }

    def list_filestores(self, request):
        found, more = page_of(list(self.filestores.values()), request)
        return {"instances": found, **more} if found else {}

    def filestore(self, name):
        if name not in self.filestores:
            raise not_found(name)
        return self.filestores[name]

    def patch(self, request, name):
        if request.query.get("updateMask") not in ("deletion_protection_enabled", "deletionProtectionEnabled"):
            raise Refusal(400, "The update mask must name the fields to change.")
        found, change = self.filestore(name), json.loads(request.body)
        return self.later(name.partition("instances/")[0], lambda: found.update(change))

    def delete_filestore(self, _, name):
        if self.filestore(name).get("deletionProtectionEnabled"):
            raise Refusal(400, "The instance is protected against deletion.", "failedPrecondition")
        del self.filestores[name]
        return self.later(name.partition("instances/")[0], lambda: None)

    def import_key(self, request):
        self.ssh_keys.append(json.loads(request.body)["key"])
        return {"loginProfile": self.profile(request)}

    def profile(self, _):
        return {"name": "1"} | ({"posixAccounts": [{"primary": True, "username": POSIX_NAME}]} if self.ssh_keys else {})

    def new_secret(self, request):
        if "replication" not in json.loads(request.body):
            raise Refusal(400, "Secret.replication must be specified.")
        if (name := request.query["secretId"]) in self.secret_names:
            raise Refusal(409, f"Secret [{name}] already exists.")
        self.secret_names.add(name)
        return {"name": name}

    def add(self, request, name):
        if name not in self.secret_names:
            raise not_found(name)
        self.world.secrets[name] = base64.b64decode(json.loads(request.body)["payload"]["data"]).decode()
        return {"name": f"{name}/versions/1"}

    def secret(self, _, name):
        if name not in self.world.secrets:
            raise not_found(name)
        return {"payload": {"data": base64.b64encode(self.world.secrets[name].encode()).decode()}}

    def delete_secret(self, _, name):
        if not self.world.secrets.pop(name, None) and name not in self.secret_names:
            raise not_found(name)
        self.secret_names.discard(name)
        return {}

    def list_buckets(self, request):
        named = [each for name, each in sorted(self.buckets.items()) if name.startswith(request.query["prefix"])]
        found, more = page_of(named, request)
        return {"items": found, **more} if found else {}

    def new_bucket(self, request):
        return self.make_bucket(json.loads(request.body))

    def make_bucket(self, settings):
        if settings["name"] in self.buckets:
            raise Refusal(409, "Your previous request to create the named bucket succeeded and you already own it.")
        is_uniform = settings.get("iamConfiguration", {}).get("uniformBucketLevelAccess", {}).get("enabled")
        if "hierarchicalNamespace" in settings and ("versioning" in settings or not is_uniform):
            raise Refusal(400, "A hierarchical namespace needs uniform access, and allows no versioning.")
        made = {"timeCreated": f"2030-01-01T00:00:{len(self.buckets):02}Z", "location": settings["location"].upper()}
        self.buckets[settings["name"]] = settings | made
        return self.buckets[settings["name"]]

    def bucket(self, _, name):
        if name not in self.buckets:
            raise not_found(name)
        return self.buckets[name]

    def download(self, _, name):
        if name not in self.world.objects:
            raise not_found(name)
        return self.world.objects[name]

    def upload(self, request):
        if request.query.get("ifGenerationMatch") == "0" and request.query["name"] in self.world.objects:
            raise Refusal(412, "At least one of the pre-conditions you specified did not hold.", "conditionNotMet")
        self.world.objects[request.query["name"]] = request.body
        return {}
