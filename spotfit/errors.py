"""Errors that users read. Each message says where, what, and what to do."""

from collections.abc import Iterable
from difflib import get_close_matches

from spotfit.masking import masked

EXIT_FAILED = 1
EXIT_INTERRUPTED = 75  # EX_TEMPFAIL: the same command carries on


class SpotfitError(Exception):
    """A fault that the user can fix. It is shown without a traceback."""

    exit_status = EXIT_FAILED

    def __str__(self) -> str:
        return masked(super().__str__())


class TransientError(SpotfitError):
    """A fault that may be gone on the next try, such as an outage or a lost GPU."""

    exit_status = EXIT_INTERRUPTED


PassingError = TransientError  # its name in the first release


class BadSample(Exception):
    """One sample cannot be trained on. The message is the reason under which it is counted."""


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence that suggests the closest choice, with a leading space, or nothing."""
    by_folded = {choice.casefold(): choice for choice in choices}
    closest = get_close_matches(word.casefold(), by_folded, n=1, cutoff=0.6)
    return f" Did you mean {by_folded[closest[0]]}?" if closest else ""


def first_few(items: Iterable[str], limit: int = 5) -> str:
    listed = list(items)
    more = f" and {len(listed) - limit:,} more" if len(listed) > limit else ""
    return ", ".join(listed[:limit]) + more


def explain_os_error(error: OSError) -> str:
    where = f"{error.filename}: " if error.filename else ""
    return f"{where}{error.strerror or error}.\nCheck the path, its permissions and the disk's free space."
