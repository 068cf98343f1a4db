"""enroot, which runs the containers of Slurm's pyxis plug-in."""

import shlex


def registry_of(image: str) -> str | None:
    """The registry's host in an image's name. None for an image file, and for a name on Docker Hub."""
    first = image.partition("/")[0]
    return first if "." in first or ":" in first or first == "localhost" else None


def enroot_name(image: str) -> str:
    """The name as enroot takes it, with # after the registry's host."""
    return image.replace("/", "#", 1) if registry_of(image) else image


def import_script(image: str, file: str) -> str:
    """A shell script that imports the image from its registry into this file."""
    # A site's settings name folders for its compute nodes, which the login node may lack.
    folders = " ".join(f'ENROOT_{kind}_PATH="$work/{kind}"' for kind in ("CACHE", "DATA", "RUNTIME"))
    return (
        f'mkdir -p "$(dirname {file})" && rm -f {file} && work=$(mktemp -d) && trap \'rm -rf "$work"\' EXIT && '
        f"{folders} enroot import --output {file} {shlex.quote(f'docker://{enroot_name(image)}')}"
    )


def login_fix(image: str) -> str:
    """The advice on how to give enroot a login to the image's registry."""
    host = (registry_of(image) or "registry-1.docker.io").partition(":")[0]
    is_google = host.endswith(("pkg.dev", "gcr.io"))
    login = "oauth2accesstoken password $(gcloud auth print-access-token)" if is_google else "USER password TOKEN"
    return (
        "If the registry is private, add this line on the cluster to ~/.config/enroot/.credentials "
        f"(on A4 High, ~/.enroot/.credentials): machine {host} login {login}"
    )
