"""Turns the flags that several commands share into values, and prints a result for `--json`."""

import json
from pathlib import Path
from typing import Any

from spotfit.errors import SpotfitError
from spotfit.masking import masked_document

MOST_DIGITS = 12


def count_flag(flag: str, text: str | int) -> int:
    """A flag's whole number above 0."""
    digits = str(text)
    is_number = digits.isascii() and digits.isdigit() and len(digits) <= MOST_DIGITS
    if not is_number or int(digits) == 0:
        raise SpotfitError(f"--{flag} is {text}.\nGive a whole number above 0.")
    return int(digits)


def path_flag(flag: str, text: str | None) -> Path:
    """The folder of a flag that must be given."""
    if not text:
        raise SpotfitError(f"--{flag} is missing.\nAdd it, as in --{flag} FOLDER.")
    return Path(text).expanduser()


def print_json(document: Any) -> None:
    print(json.dumps(masked_document(document), indent=2))
