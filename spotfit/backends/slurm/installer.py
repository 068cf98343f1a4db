"""The trainer's software on a cluster: a Python environment, or an image file."""

import shlex

import xxhash

from spotfit.backends.slurm import enroot
from spotfit.backends.slurm.login_node import LoginNode
from spotfit.console import log
from spotfit.errors import SpotfitError
from spotfit.image.context import content_tag, context_files, context_tar, environment_digest
from spotfit.recipe.schema import Flavour


class Installer:
    """Puts what is missing into Spotfit's `folder`, from the login node, before any node is paid for.

    In a dry run it only says where each thing would be.
    """

    def __init__(self, login: LoginNode, folder: str, is_dry_run: bool) -> None:
        self.login, self.folder, self.is_dry_run = login, folder, is_dry_run

    def code(self, requirements: list[str]) -> str:
        """The folder of a copy of the code, so that a requeue runs what was submitted."""
        files = context_files(requirements)
        code = f"{self.folder}/code/{content_tag(files, {'FLAVOUR': 'code'})}"
        self._once(code, f"mkdir -p {code} && tar -xmf - -C {code}", context_tar(files).getvalue())
        return code

    def python(self, code: str, flavour: Flavour) -> str:
        """The interpreter of an environment that has the trainer's libraries."""
        environment = f"{self.folder}/environments/{flavour}-{environment_digest()}"
        self._once(environment, f"bash {code}/docker/install.sh {environment} {flavour}")
        return f"{environment}/bin/python"

    def add_requirements(self, code: str, python: str) -> None:
        """Installs `script.requirements` into the folder `script` of that copy of the code."""
        script = f"bash {code}/docker/extras.sh {shlex.quote(python)} {code}/script {code}/docker/extras.txt"
        self._once(f"{code}/script", script)

    def apptainer_image(self, pinned: str) -> str:
        """The file that holds the image of this digest."""
        file, source = self._image_file(pinned, "sif"), shlex.quote(f"docker://{pinned}")
        self._once(file, f"mkdir -p {self.folder}/images && apptainer pull --force {file} {source}")
        return file

    def pyxis_image(self, name: str, pinned: str, is_public: bool) -> str:
        """The image as a file, so that no node needs the registry. Its name, if the login node cannot import it."""
        if "enroot" not in self.login.features:
            if not is_public:
                log.warning("The login node has no enroot, so each node imports the image. %s", enroot.login_fix(name))
            return name
        file = self._image_file(pinned, "sqsh")
        try:
            self._once(file, enroot.import_script(name, file))
        except SpotfitError as error:
            cause = str(error).rpartition("\n")[0]
            raise SpotfitError(
                f"enroot cannot import {name}, so no job was queued. {cause}\n{enroot.login_fix(name)}"
            ) from None
        return file

    def _image_file(self, pinned: str, suffix: str) -> str:
        return f"{self.folder}/images/{xxhash.xxh3_64_hexdigest(pinned.encode())}.{suffix}"

    def _once(self, made: str, script: str, stdin: bytes = b"") -> None:
        """Runs the script that makes the path `made`, unless an earlier run of it has succeeded."""
        if not self.is_dry_run and not self.login.run(f"[ ! -f {made}.ready ] || echo yes"):
            log.info("Making %s. This happens once.", made)
            self.login.run(f"{{ {script}; }} >&2 && touch {made}.ready", stdin)
