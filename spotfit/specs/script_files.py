"""A user's own script: the files that go with it, and the packages that it adds."""

import ast
import os
import re
from pathlib import Path

import xxhash

from spotfit.errors import SpotfitError, did_you_mean
from spotfit.inputs.folder_contents import walk
from spotfit.inputs.text_encodings import read_settings_text
from spotfit.masking import masked, masked_arguments, without_secrets
from spotfit.recipe.schema import Script

_LOCAL_REQUIREMENT = re.compile(r"-[erc]\b|--(editable|requirement|constraint)|[./~]|\S+\s*@\s*file:")


def script_files(script: Script) -> dict[str, Path]:
    """A script and all that goes with it, by their names in the folder that it runs in."""
    file = Path(script.file)
    if not file.is_file():
        hint = did_you_mean(file.name, (path.name for path in file.parent.glob("*.py")))
        raise SpotfitError(
            f"script.file: {file} does not exist.{hint}\nCorrect the path. It is relative to the recipe."
        )
    try:
        ast.parse(file.read_bytes())
    except (SyntaxError, ValueError) as error:
        line, cause = getattr(error, "lineno", 1), getattr(error, "msg", error)
        raise SpotfitError(f"{file}, line {line}: this is not Python ({cause}).\nCorrect it.") from None
    names = [file.name, *sorted(path.name for path in file.parent.glob("[!.]*.py"))]
    for name in map(os.path.normpath, script.files):
        if os.path.isabs(name) or name.startswith("..") or not (path := file.parent / name).exists():
            raise SpotfitError(f"script.files: there is no {name} in {file.parent}.\nName what lies beside the script.")
        names += [os.path.normpath(f"{name}/{inner}") for inner in walk(str(path))] if path.is_dir() else [name]
    return {name: file.parent / name for name in names}


def script_digest(script: Script) -> str:
    """Changes with the script's code and arguments, but not with a renewed secret."""
    return digest_with(script, masked_arguments(script.args))


def digest_with(script: Script, arguments: list[str]) -> str:
    code = [path.read_bytes() for name, path in script_files(script).items() if name.endswith(".py")]
    return xxhash.xxh3_64_hexdigest(repr((code, arguments)).encode())


def extra_requirements(script: Script) -> list[str]:
    """The packages that a script adds, with any file of them read in."""
    lines: list[str] = []
    for entry in script.requirements:
        if entry.endswith(".txt") and not os.path.isfile(entry):
            raise SpotfitError(f"script.requirements: {entry} does not exist.\nName a file, or list the packages.")
        text = read_settings_text(Path(entry)) if entry.endswith(".txt") else entry
        lines += filter(None, (re.sub(r"(^|\s)#.*", "", line).strip() for line in text.splitlines()))
    for line in lines:
        if masked(without_secrets(line)) != line:
            raise SpotfitError(
                f"script.requirements: {without_secrets(line)} holds a login, which would end up in the image.\n"
                "Use a public address, or put the package's code in script.files."
            )
        if _LOCAL_REQUIREMENT.match(line):
            raise SpotfitError(
                f"script.requirements: {line} names a file that the image's build cannot see.\n"
                "List the packages themselves, and put your own code in script.files."
            )
    return lines
