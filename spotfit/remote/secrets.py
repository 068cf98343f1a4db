"""The tokens that a remote run needs. They travel through a secret store, never in user data or state."""

import json
import os
from collections.abc import Iterable
from pathlib import Path

from spotfit.errors import SpotfitError
from spotfit.recipe.schema import Recipe
from spotfit.remote.protocol import Secrets

# The variables of each kind of store's login. The first is the one that must be set.
_LOGINS = {
    "s3": ("AWS_SECRET_ACCESS_KEY", "AWS_ACCESS_KEY_ID", "AWS_SESSION_TOKEN", "AWS_ENDPOINT_URL", "AWS_DEFAULT_REGION"),
    "az": ("AZURE_STORAGE_CONNECTION_STRING",),
    "gs": ("GOOGLE_APPLICATION_CREDENTIALS",),
}


def gather_secrets(recipe: Recipe, foreign_schemes: Iterable[str]) -> Secrets:
    """Those that this machine has. `foreign_schemes` are the kinds of store that the remote one cannot reach itself."""
    from huggingface_hub import get_token

    env = {"HF_TOKEN": get_token(), "WANDB_API_KEY": os.environ.get("WANDB_API_KEY") if recipe.log.wandb else None}
    if recipe.log.wandb and not env["WANDB_API_KEY"]:
        raise SpotfitError(
            "log.wandb is set, but WANDB_API_KEY is not.\nSet it, so that it can be sent to the machine."
        )
    files = {}
    for scheme in set(foreign_schemes) & set(_LOGINS):
        needed = _LOGINS[scheme][0]
        if not os.environ.get(needed):
            raise SpotfitError(
                f"The recipe names {scheme}:// storage, which the remote machine has no right to.\n"
                f"Set {needed} here, for a login that lasts as long as the run, and it is sent along."
            )
        if scheme == "gs":
            files[needed] = json.dumps(json.loads(Path(os.environ[needed]).read_bytes()))
        else:
            env |= {name: os.environ.get(name) for name in _LOGINS[scheme]}
    webhook = recipe.compute.webhook or os.environ.get("SPOTFIT_WEBHOOK")
    return Secrets({name: value for name, value in env.items() if value}, files, webhook)
