"""An `az` command that is logged in, and Azurite for the storage accounts."""

import os
from datetime import UTC, datetime, timedelta

from spotfit.backends.azure.azure_backend import AzureBackend
from spotfit.backends.azure.azure_provider import Azure
from spotfit.backends.cloud.account import Base
from spotfit.backends.cloud.launches import describe_launch
from spotfit.backends.cloud.ssh_access import EXAMPLE_KEY
from spotfit.backends.machine_kinds import smallest_machine
from spotfit.backends.rental_records import Place, Proposal
from tests.support import data, runs
from tests.support.gateway import TOKEN
from tests.support.logins import TOFU

AZ = f"""#!/bin/sh
echo '{{"id": "subscription", "accessToken": "{TOKEN}", "expires_on": 4000000000}}'
"""
CATALOGUE = [
    f"Standard_NC24ads_A100_v4,{region},{price},24,220,1,A100,80,True"
    for region, price in (("westus3", 2), ("eastus2", 3))
]


def log_in(account):
    from azure.storage.blob import BlobServiceClient, generate_account_sas

    account.add_programs(tofu=TOFU, az=AZ)
    provider, login = Azure("subscription"), account.request.getfixturevalue("azurite")
    for name, connection in ((provider.state_bucket, login.replace("tests", "state")), (provider.bucket, login)):
        account.setenv(f"AZURE_STORAGE_CONNECTION_STRING_{name.upper()}", connection)
        service = BlobServiceClient.from_connection_string(connection)
        if service.get_container_client("spotfit").exists():
            service.delete_container("spotfit")
        service.create_container("spotfit")
    expiry = datetime.now(UTC) + timedelta(hours=1)
    signature = generate_account_sas("tests", service.credential.account_key, "o", "rwc", expiry)
    account.gateway.forward[r"\w+\.blob\.core\.windows\.net"] = (service.url.rstrip("/"), signature)


class Launched:
    """A logged-in provider, and a launch whose run stack has been applied. It needs no server but the gateway."""

    def __init__(self, gateway, monkeypatch):
        (data.files("programs", {"az": AZ}) / "az").chmod(0o755)
        monkeypatch.setenv("PATH", f"{os.path.abspath('programs')}:{os.environ['PATH']}")
        monkeypatch.setenv("AZURE_TOKEN_CREDENTIALS", "AzureCliCredential")
        self.provider, self.sets = Azure.logged_in(), gateway.azure.sets
        self.outputs = gateway.azure.tofu(["apply"], {"account": "subscription", "regions": ["westus3"]})
        self.launch = self.describe()
        self.label, self.place = self.launch.label, (self.launch.label, "westus3")
        gateway.azure.tofu(["apply"], self.launch.variables)
        self.group = gateway.groups[self.label]

    def describe(self, gpu="A100"):
        recipe, place = runs.recipe(f"compute.gpu={gpu}"), Place("westus3", ["westus3"], 2)
        proposal = Proposal(recipe, smallest_machine(AzureBackend.machines, recipe.compute), [place], 0)
        base = Base(home="westus3", outputs=self.outputs)
        return describe_launch(self.provider, base, proposal, place, 1, "registry/image", (EXAMPLE_KEY, []))
