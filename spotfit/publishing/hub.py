"""The calls to the Hub, with its refusals as plain errors."""

import json
import re
import sys
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from huggingface_hub import (
    CommitOperation,
    CommitOperationAdd,
    CommitOperationDelete,
    HfApi,
    ModelInfo,
    constants,
    get_token,
)
from huggingface_hub.errors import HfHubHTTPError, HFValidationError, RepositoryNotFoundError
from huggingface_hub.utils import disable_progress_bars, validate_repo_id

from spotfit.errors import SpotfitError, TransientError
from spotfit.masking import remember
from spotfit.storage.retry import http_status, with_retries

T = TypeVar("T")
Files = dict[str, Path]
"""Files on this machine, by their names in a repository."""
LOG_IN = "Make a token that may write at https://huggingface.co/settings/tokens. Run `hf auth login`, or set HF_TOKEN."
NAMING_RULE = "up to 96 ASCII letters, digits, dots, dashes and underscores, with no -- or .., and no . or - at an end"
_WORTH_ANOTHER_TRY = (408, 429)
_XET_REFUSAL = re.compile(r"HTTP status client error \((\d+)")  # its errors hold the status only in their text


def is_hub_id(name: str) -> bool:
    """Whether a text has the form of a repository's name, with or without an owner."""
    try:
        validate_repo_id(name)
    except HFValidationError:
        return False
    return name.isascii() and all(part and part == part.strip(".-") for part in name.split("/"))


@dataclass(frozen=True)
class Repository:
    """A repository at one commit."""

    name: str
    is_private: bool
    commit: str | None
    files: frozenset[str]


class _Api(HfApi):
    """The library's client, which also commits to a Hub that lacks the check of cards or Xet storage."""

    def _validate_yaml(self, *arguments: Any, **named: Any) -> None:
        """Only an early warning: a Hub that checks cards does so again at the commit."""
        try:
            super()._validate_yaml(*arguments, **named)
        except (HfHubHTTPError, json.JSONDecodeError) as error:
            if http_status(error) not in (None, 404):
                raise

    def preupload_lfs_files(self, *arguments: Any, **named: Any) -> None:
        try:
            super().preupload_lfs_files(*arguments, **named)
        except Exception as error:
            if constants.HF_HUB_DISABLE_XET or _status_of(error) != 404:
                raise
            constants.HF_HUB_DISABLE_XET = True  # the library's only switch to plain LFS
            super().preupload_lfs_files(*arguments, **named)


class Hub:
    """The Hub at `$HF_ENDPOINT`, as the user who is logged in, if any."""

    def __init__(self, downloads: Path) -> None:
        if constants.HF_HUB_OFFLINE:
            raise SpotfitError("HF_HUB_OFFLINE is set, and `publish` needs the Hub.\nUnset it.")
        if not sys.stderr.isatty() and constants.HF_HUB_DISABLE_PROGRESS_BARS is None:
            disable_progress_bars()  # in a log, they would add several lines a second
        token = get_token()
        remember([token or ""])  # one from `hf auth login` is in no variable
        self.has_token = bool(token)
        self._api, self._downloads = _Api(token=token, library_name="spotfit"), downloads

    def address(self, name: str) -> str:
        return f"{self._api.endpoint}/{name}"

    def user(self, must_write: bool) -> str:
        """The name of the token's owner."""
        if not self.has_token:
            raise SpotfitError(f"`publish` needs a token for the Hub, and this machine has none.\n{LOG_IN}")
        account = self._call("say whose token this is", self._api.whoami)
        if must_write and account.get("auth", {}).get("accessToken", {}).get("role") == "read":
            raise SpotfitError(f"The Hub token of {account['name']} may only read.\n{LOG_IN}")
        return account["name"]

    def model(self, name: str, revision: str | None = None) -> ModelInfo | None:
        """None if the Hub shows no such model to this user."""

        def look_up() -> ModelInfo | None:
            try:
                return self._api.model_info(name, revision=revision)
            except HfHubHTTPError as error:
                if isinstance(error, RepositoryNotFoundError) or http_status(error) == 404:
                    return None
                raise

        return self._call(f"show {name}", look_up)

    def repository(self, name: str) -> Repository | None:
        if not (found := self.model(name)):
            return None
        files = frozenset(file.rfilename for file in found.siblings or ())
        return Repository(found.id, found.private is True, found.sha, files)

    def read(self, repository: Repository, file: str) -> bytes | None:
        """A small file. None if the repository lacks it."""
        if file not in repository.files:
            return None

        def download() -> str:
            return self._api.hf_hub_download(
                repository.name, file, revision=repository.commit, cache_dir=self._downloads
            )

        return Path(self._call(f"send {file} of {repository.name}", download)).read_bytes()

    def create(self, name: str, is_private: bool) -> Repository:
        """The repository of that name, which someone else may have made a moment ago."""

        def make() -> bool:
            try:
                self._api.create_repo(name, private=is_private)
            except HfHubHTTPError as error:
                if http_status(error) != 409:
                    raise
                return False
            return True

        is_new = self._call(f"create {name}", make)
        if shown := self.repository(name):
            return shown
        if is_new:
            return Repository(name, is_private, None, frozenset())
        raise SpotfitError(
            f"{name} exists, but the Hub does not show it to this token, so who can see it is unknown.\n"
            "Name another --repo, or use a token that may read it."
        )

    def commit(
        self,
        repository: Repository,
        files: Files,
        removed: Collection[str],
        message: str,
        has_landed: Callable[[], bool],
    ) -> None:
        """Makes all the changes in one commit, or none. It fails if the repository has changed since it was read."""
        operations: list[CommitOperation] = [CommitOperationAdd(name, path) for name, path in files.items()]
        operations += map(CommitOperationDelete, removed)
        tries = 0

        def send() -> None:
            nonlocal tries
            tries += 1
            if tries == 1 or not has_landed():  # it may be only the reply that was lost
                self._api.create_commit(
                    repository.name, operations, commit_message=message, parent_commit=repository.commit
                )

        # The first try may take hours, so patience is counted from its end.
        self._call(f"write to {repository.name}", send, progress=lambda: tries > 0)

    def _call(self, purpose: str, action: Callable[[], T], progress: Callable[[], object] = lambda: None) -> T:
        def explained() -> T:
            try:
                return action()
            except Exception as error:
                if refusal := _refusal(purpose, error):
                    raise refusal from None
                raise

        return with_retries(f"The Hub at {self._api.endpoint}", explained, progress)


def _reply_behind(error: BaseException) -> BaseException:
    """The library wraps the reply to a large file, and to a card that the Hub finds invalid."""
    return error if http_status(error) else error.__cause__ or error


def _status_of(error: BaseException) -> int | None:
    in_words = _XET_REFUSAL.search(str(error))
    return http_status(_reply_behind(error)) or (int(in_words[1]) if in_words else None)


def _refusal(purpose: str, error: BaseException) -> SpotfitError | None:
    """The error for a reply that another try would only repeat."""
    if isinstance(error, SpotfitError):
        return error
    status = _status_of(error)
    if not status or not 400 <= status < 500 or status in _WORTH_ANOTHER_TRY:
        return None
    if status == 412:
        return TransientError("The repository changed during the upload, so nothing was committed.\nRun this again.")
    if status == 401:
        return SpotfitError(f"The Hub does not accept the token. HF_TOKEN, if set, wins over a login.\n{LOG_IN}")
    words = " ".join((getattr(_reply_behind(error), "server_message", None) or str(error)).split()).rstrip(".")
    fixes = {
        402: "Check the owner's plan and storage on the Hub.",
        403: "Check the owner's name in --repo, that the token may write there, and that the account has room.",
        404: "Check --repo, and HF_ENDPOINT if it is set.",
    }
    fix = fixes.get(status, "Check --repo. --dry-run shows the files and the card.")
    return SpotfitError(f"The Hub refuses to {purpose}: {words}.\n{fix}")
