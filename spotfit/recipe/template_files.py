"""`data.chat_template`, which is a template or the file of one.

A file is read into the recipe. So it reaches any machine with the recipe, and a resume notices if it has changed.
"""

import json
import os
from collections.abc import Callable
from pathlib import Path

from spotfit.errors import SpotfitError, did_you_mean
from spotfit.inputs.text_encodings import read_settings_text
from spotfit.masking import masked_address

MAX_FILE_BYTES = 4 << 20  # a tokenizer_config.json may list thousands of tokens
_FIX = "Give a Jinja template, a .jinja file on this machine, or a tokenizer_config.json that has a chat_template."


def chat_template_in(value: str, place: Callable[[str], str]) -> str:
    """The template that the value is, or names. `place` makes a path absolute."""
    if _is_template(value):
        return value
    if "://" in value.removeprefix("file://"):
        raise SpotfitError(f"data.chat_template: {masked_address(value)} is an address, which is not read.\n{_FIX}")
    path = Path(place(value))
    if not os.path.isfile(path):
        beside = os.listdir(path.parent) if os.access(path.parent, os.R_OK) and os.path.isdir(path.parent) else []
        hint = did_you_mean(path.name, set(beside) - {path.name})
        raise SpotfitError(f"data.chat_template is no template, and there is no file {str(path)[:300]}.{hint}\n{_FIX}")
    try:
        text = read_settings_text(path) if path.stat().st_size <= MAX_FILE_BYTES else ""
    except OSError as error:
        raise SpotfitError(f"data.chat_template: {path} cannot be read ({error.strerror}).\n{_FIX}") from None
    template = _from_json(text) if path.suffix.casefold() == ".json" else text.replace("\r\n", "\n")
    if not _is_template(template):
        raise SpotfitError(f"data.chat_template: {path} holds no template.\n{_FIX}")
    return template


def _is_template(text: str) -> bool:
    return "{{" in text or "{%" in text


def _from_json(text: str) -> str:
    try:
        template = json.loads(text)["chat_template"]
    except (ValueError, KeyError, TypeError, RecursionError):
        return ""
    return template if isinstance(template, str) else ""
