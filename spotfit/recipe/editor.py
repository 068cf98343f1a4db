"""Edits to a recipe's file that set keys, and leave every other character as it was."""

import codecs
import json
import shutil
from pathlib import Path
from typing import Any

import yaml

from spotfit.errors import SpotfitError
from spotfit.inputs.text_encodings import detect_encoding
from spotfit.storage.store import replacing


def set_in_file(path: Path, settings: dict[str, Any]) -> None:
    """Sets keys of the form `section.name` in the file. It writes nothing unless the result reads as intended."""
    content = path.read_bytes()
    encoding = detect_encoding(content)
    if content.startswith((codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)):
        encoding += "_be"  # or it would be written back in this machine's byte order
    text = content.decode(encoding)
    wanted = yaml.safe_load(text)
    try:
        for key, value in settings.items():
            section, name = key.split(".")
            text = _with(text, section, name, json.dumps(value).strip('"'))
            wanted[section] = (wanted.get(section) or {}) | {name: value}
        is_right = yaml.safe_load(text) == wanted
    except yaml.YAMLError:
        is_right = False
    if not is_right:  # as when an alias shares the value with another key
        listed = ", ".join(f"{key}: {value}" for key, value in settings.items())
        raise SpotfitError(f"{path} cannot be changed safely, so it is left as it is.\nSet {listed} in it yourself.")
    with replacing(path.resolve()) as partial:
        partial.write_bytes(text.encode(encoding))
        shutil.copymode(path, partial)


def _with(text: str, section: str, name: str, value: str) -> str:
    """The YAML text with one key set, whether its section is missing, empty, in braces or indented."""
    root: Any = yaml.compose(text, Loader=yaml.SafeLoader)
    newline = "\r\n" if "\r\n" in text else "\n"
    inner = next((node for key, node in root.value if key.value == section), None)
    if inner is None:
        if root.flow_style:
            return _first_in_braces(text, root, f"{section}: {{{name}: {value}}}")
        if not text.endswith(newline):
            text += newline
        return f"{text}{section}:{newline}  {name}: {value}{newline}"
    if not isinstance(inner, yaml.MappingNode):  # every key under it is commented out
        return _replaced(text, inner, f"{{{name}: {value}}}")
    if old := next((node for key, node in inner.value if key.value == name), None):
        return _replaced(text, old, value)
    if inner.flow_style:
        return _first_in_braces(text, inner, f"{name}: {value}")
    # After the header's line, so that no comment is parted from its key.
    first = inner.value[0][0].start_mark
    header = next(key for key, _ in root.value if key.value == section)
    at = text.index("\n", header.end_mark.index) + 1
    return f"{text[:at]}{' ' * first.column}{name}: {value}{newline}{text[at:]}"


def _replaced(text: str, node: yaml.Node, value: str) -> str:
    start, end = node.start_mark.index, node.end_mark.index
    if start == end:  # an empty value lies right behind its colon
        value = f" {value}"
    return text[:start] + value + text[end:]


def _first_in_braces(text: str, node: yaml.Node, entry: str) -> str:
    at = text.index("{", node.start_mark.index) + 1
    if node.value:
        entry += ", "
    return text[:at] + entry + text[at:]
