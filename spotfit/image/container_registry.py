"""What a registry holds, and whether this machine is logged in to it. The engine does the asking."""

import re

from docker import APIClient, auth
from docker.errors import APIError, DockerException

from spotfit.errors import SpotfitError

# These take no anonymous push, even where they allow an anonymous pull.
_NEEDS_LOGIN = re.compile(
    r"(.*\.)?(docker\.io|ghcr\.io|gcr\.io|pkg\.dev|azurecr\.io|amazonaws\.com|ecr\.aws|quay\.io|gitlab\.com|nvcr\.io)"
)
_REFUSAL = re.compile(r"unauthorized|denied|authentication required|no basic auth|forbidden", re.IGNORECASE)


def registry_host(name: str) -> str:
    return auth.resolve_repository_name(name.rpartition(":")[0])[0]


def is_refusal(message: str) -> bool:
    """Whether a registry's message is about the login."""
    return bool(_REFUSAL.search(message))


def login_fix(name: str) -> str:
    return f"Run `docker login {registry_host(name)}`, with an account that may push to {name.rpartition(':')[0]}."


def saved_login(name: str) -> dict[str, str]:
    """What `docker login` has saved for the image's registry, with keys in lower case. It may be empty."""
    host = registry_host(name)
    try:
        saved = auth.load_config().resolve_authconfig(host) or {}
    except DockerException as error:
        raise SpotfitError(f"The login for {host} cannot be read: {error}\n{login_fix(name)}") from None
    return {key.lower(): value for key, value in saved.items()}


def check_login(engine: APIClient, name: str) -> None:
    """Refuses a login to the image's registry that is missing or no longer works."""
    host, login = registry_host(name), saved_login(name)
    missing = SpotfitError(f"image.registry: this machine is not logged in to {host}.\n{login_fix(name)}")
    if not login and _NEEDS_LOGIN.fullmatch(host):
        raise missing
    try:
        if not login:
            engine.inspect_distribution(name)
        elif login.get("password") and not login.get("identitytoken"):
            address = None if host == auth.INDEX_NAME else host
            engine.login(login.get("username"), login["password"], registry=address, reauth=True)
    except APIError as error:
        if error.status_code in (401, 403) or is_refusal(str(error.explanation)):
            expired = SpotfitError(f"image.registry: {host} refuses the saved login.\n{login_fix(name)}")
            raise (expired if login else missing) from None


def pushed_digest(engine: APIClient, name: str, login: dict[str, str] | None) -> str | None:
    """The digest of this tag. None if the registry lacks it, or will not say."""
    try:
        return engine.inspect_distribution(name, login)["Descriptor"]["digest"]
    except APIError:
        return None
