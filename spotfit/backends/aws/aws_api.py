"""Calls to AWS, through botocore, which takes its login and endpoints from its usual settings."""

import os
from functools import cache
from typing import Any

from spotfit.errors import SpotfitError, TransientError

TRANSIENT_CODES = (
    "ScalingActivityInProgress",
    "ResourceInUse",
    "ResourceContention",
    "Throttling",
    "RequestLimitExceeded",
)
LOGIN = "Run `aws login`, `aws sso login` or `aws configure`, or set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."


@cache
def _client(service: str, region: str, settings: tuple[tuple[str, str], ...]) -> Any:
    """`settings` are the environment's AWS_ variables, so that a change of login gets a new client."""
    import botocore.session
    from botocore.config import Config

    config = Config(connect_timeout=10, retries={"mode": "standard"})
    return botocore.session.get_session().create_client(service, region, config=config)


def call(service: str, region: str, operation: str, allow: tuple[str, ...] = (), **arguments: Any) -> Any:
    """Makes one call. It returns the reply with all its pages, or None for an error code in `allow`."""
    from botocore.exceptions import BotoCoreError, ClientError, ConnectionError, HTTPClientError

    try:
        client = _client(service, region, tuple(item for item in os.environ.items() if item[0].startswith("AWS_")))
        if client.can_paginate(operation) and "MaxRecords" not in arguments:
            return client.get_paginator(operation).paginate(**arguments).build_full_result()
        return getattr(client, operation)(**arguments)
    except ClientError as error:
        if (code := error.response["Error"]["Code"]) in allow:
            return None
        if code in TRANSIENT_CODES or error.response["ResponseMetadata"]["HTTPStatusCode"] >= 500:
            raise TransientError(f"AWS is busy: {error}\nRun this again.") from None
        raise SpotfitError(f"AWS refused: {error}\nCheck the rights that docs/aws.md lists.") from None
    except (ConnectionError, HTTPClientError) as error:
        raise TransientError(f"AWS does not answer: {error}\nCheck the network, then run this again.") from None
    except BotoCoreError as error:
        raise SpotfitError(f"AWS: {error}\n{LOGIN}") from None
