"""The front of Azure's Resource Manager, which checks each request's token, path, version, rights and body."""

import json
import re
from collections.abc import Callable
from fnmatch import fnmatch
from pathlib import Path
from typing import NamedTuple

from tests.support.gateway.requests import TOKEN

AUDIENCE = "https://management.azure.com"
RUNS = "/resourceGroups/spotfit-runs"
OWNER = [{"actions": ["*"], "notActions": []}]
CONTRIBUTOR = [
    {"actions": ["*"], "notActions": ["Microsoft.Authorization/*/Delete", "Microsoft.Authorization/*/Write"]}
]
READER = [{"actions": ["*/read"], "notActions": []}]
# Published versions, by the service that a route names.
VERSIONS = {
    "compute": ("2024-03-01", "2024-07-01", "2024-11-01", "2025-04-01", "2026-04-01"),
    "skus": ("2019-04-01", "2021-07-01"),
    "set addresses": ("2017-03-30", "2018-10-01"),
    "autoscale": ("2015-04-01", "2022-10-01"),
    "activity": ("2015-04-01",),
    "network": ("2023-11-01", "2024-01-01", "2024-05-01"),
    "logic": ("2016-06-01", "2019-05-01"),
    "resources": ("2021-04-01", "2022-09-01"),
    "subscriptions": ("2020-01-01", "2022-12-01"),
    "authorization": ("2022-04-01",),
    "storage": ("2023-01-01", "2023-05-01", "2024-01-01"),
}


class Refusal(Exception):
    """An error reply, in Azure's form."""

    def __init__(self, status, code, message):
        self.reply = status, {"error": {"code": code, "message": message}}, ("Content-Type", "application/json")


class Route(NamedTuple):
    """One operation of Resource Manager, with the right that it needs."""

    method: str
    path: str
    """A pattern for what follows the subscription. Its groups go to the handler."""
    service: str
    action: str | None
    handler: Callable
    options: tuple[str, ...] = ()
    """The query's names, beside api-version."""


def identity_token(identity, audience):
    return f"{identity}@{audience.rstrip('/')}"


def role_in_the_stack(name):
    """What the base stack lets an identity do in the runs' group."""
    stack = (Path(__file__).parents[3] / "infra/azure/base/main.tf").read_text()
    role = re.search(rf'"azurerm_role_definition" "{name}" .*?actions = \[(.*?)\]', stack, re.S)
    return [{"actions": re.findall('"(.*)"', role[1]), "notActions": []}]


def body_of(request, *, required, optional=()):
    if not request.headers.get("Content-Type", "").startswith("application/json"):
        raise Refusal(415, "UnsupportedMediaType", "Only 'application/json' is supported.")
    try:
        return checked(json.loads(request.body), required=required, optional=optional)
    except ValueError:
        raise Refusal(400, "InvalidRequestContent", "The request content could not be deserialized.") from None


def checked(document, *, required, optional=()):
    """The document, if it has every required member and no unknown one."""
    if missing := set(required) - set(document):
        raise Refusal(400, "InvalidRequestContent", f"Required property '{min(missing)}' not found in JSON.")
    if unknown := set(document) - {*required, *optional}:
        raise Refusal(400, "InvalidRequestContent", f"Could not find member '{min(unknown)}' on object.")
    return document


class Manager:
    """Resource Manager: it checks a request's token, right and API version, and then calls its route's handler."""

    def __init__(self):
        self.routes = []
        self.rights = {"user": OWNER, "vm": role_in_the_stack("end"), "timer": role_in_the_stack("timer")}

    def withhold(self, identity, *actions):
        self.rights[identity] = [
            each | {"notActions": [*each["notActions"], *actions]} for each in self.rights[identity]
        ]

    def holder(self, token, audience):
        known = {TOKEN: "user"} | {identity_token(name, audience): name for name in ("vm", "timer")}
        return known.get(token)

    def caller(self, request, audience=AUDIENCE):
        if not (caller := self.holder(request.headers.get("Authorization", "").removeprefix("Bearer "), audience)):
            raise Refusal(401, "InvalidAuthenticationTokenAudience", f"The token is not one for {audience}.")
        return caller

    def authorize(self, request, action, scope, code="AuthorizationFailed"):
        def has(patterns):
            return any(fnmatch(action.lower(), pattern.lower()) for pattern in patterns)

        caller = self.caller(request)
        is_in_scope = caller == "user" or f"{RUNS}/".lower() in scope.lower()
        if not (
            is_in_scope and any(has(each["actions"]) and not has(each["notActions"]) for each in self.rights[caller])
        ):
            raise Refusal(403, code, f"The client '{caller}' does not have authorization to perform action '{action}'.")

    def answer(self, request):
        self.caller(request)
        if not request.on(r"\w+ management\.azure\.com(/subscriptions/[^/]+)(.*)"):
            return None
        request.subscription, path = request.found.groups()
        for route in self.routes:
            if route.method == request.command and (found := re.fullmatch(route.path, path, re.I)):
                self._check(request, route, path)
                status, body, *headers = route.handler(request, *found.groups())
                if body != "":
                    headers.append(("Content-Type", "application/json"))
                return status, body, *headers
        return None

    def _check(self, request, route, path):
        if "api-version" not in request.query:
            raise Refusal(400, "MissingApiVersionParameter", "The api-version query parameter is required.")
        if route.action:
            self.authorize(request, route.action, path)
        if (version := request.query["api-version"]) not in VERSIONS[route.service]:
            raise Refusal(400, "NoRegisteredProviderFound", f"No provider found for API version '{version}'.")
        if unknown := set(request.query) - {"api-version", *route.options}:
            raise Refusal(400, "InvalidParameter", f"The query parameter '{min(unknown)}' is not supported.")
