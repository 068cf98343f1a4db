"""Azure, GCP and AWS: their machines, their APIs, and their OpenTofu stacks."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from spotfit.backends.cloud.provider import Provider

CLOUDS = ("azure", "gcp", "aws")


def provider_class(cloud: str) -> "type[Provider]":
    return getattr(import_module(f"spotfit.backends.{cloud}.{cloud}_provider"), cloud.capitalize())
