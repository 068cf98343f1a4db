"""The files that a path, glob or address names, each with what identifies its content."""

import base64
import os
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from spotfit.errors import SpotfitError
from spotfit.masking import without_secrets
from spotfit.storage.file_systems import object_store
from spotfit.storage.locations import STORE_EXTRAS, scheme_of
from spotfit.storage.patterns import local_matches, split_pattern
from spotfit.storage.retry import with_retries

HTTP_TIMEOUT = (10, 60)  # seconds to connect, and to wait for the next bytes


@dataclass(frozen=True)
class File:
    """A local or remote file, as it was when it was listed."""

    name: str
    """What users see and the run folder stores. It holds no secret."""
    url: str
    """The path or address to read it from."""
    size: int
    stamp: str
    """Changes when the content may have: a time of change, an ETag or a hash."""
    checksum: str | None = None
    """`md5:` or `sha256:` and the hex digest; `etag:` for one that is usually an MD5."""

    @property
    def is_local(self) -> bool:
        return not scheme_of(self.url)


def local_file(path: str) -> File:
    status = os.stat(path)
    return File(path, path, status.st_size, str(status.st_mtime_ns))


def list_files(location: str, revisions: dict[str, str]) -> list[File]:
    """The file, the files under the prefix, or the glob's matches. `revisions` pins Hub datasets, and is filled in."""
    scheme = scheme_of(location)
    try:
        if not scheme:
            return [local_file(path) for path in local_matches(location) if os.path.isfile(path)]
        if scheme in ("http", "https"):
            return [with_retries(location, lambda: _web_file(location))]
        return _hub_files(location, revisions) if scheme == "hf" else _store_files(location)
    except FileNotFoundError:
        return []


def exists(location: str) -> bool:
    """Whether a file or a folder has this very name, on this machine or in a bucket."""
    if scheme_of(location) not in STORE_EXTRAS:
        return os.path.lexists(location)
    files, path = object_store(location)

    def ask() -> bool:
        try:
            return files.exists(path)
        except PermissionError:  # S3's answer for a missing name, to a login that may list only some folders
            return False

    return with_retries(location, ask)


def own_names(files: Sequence[File]) -> list[str]:
    """The files' names without the folders that they all share."""
    start = os.path.commonprefix([file.name for file in files]).rfind("/") + 1  # noqa: RUF071 (they may be addresses)
    return [file.name[start:] for file in files]


def _matching(paths: Collection[str], wanted: str) -> list[str]:
    """The paths that are `wanted` or lie under it, or else those that match it as a glob."""
    from fsspec.utils import glob_translate

    def at_or_under(name: str) -> list[str]:
        return sorted(path for path in paths if not name or path == name or path.startswith(f"{name}/"))

    folder, pattern = split_pattern(wanted, lambda name: bool(at_or_under(name)))
    if not pattern:
        return at_or_under(wanted)
    matches = re.compile(glob_translate(pattern)).match
    return sorted(path for path in paths if path.startswith(folder) and matches(path.removeprefix(folder)))


def _web_file(url: str) -> File:
    """The file at a web address, from the headers of a request for its first byte."""
    import requests

    # Not HEAD: a signed address is valid for one method only.
    headers = {"Range": "bytes=0-0", "Accept-Encoding": "identity"}
    with requests.get(url, headers=headers, stream=True, timeout=HTTP_TIMEOUT) as reply:
        if reply.status_code != 416:  # an empty file
            reply.raise_for_status()
    size = reply.headers.get("Content-Range", "").rpartition("/")[2] or reply.headers.get("Content-Length", "")
    if not size.isdigit():
        raise SpotfitError(f"{without_secrets(url)}: the server does not give its size.\nDownload it first.")
    md5 = re.search(r"md5=([\w+/=]+)", reply.headers.get("X-Goog-Hash", ""))
    checksum = f"md5:{base64.b64decode(md5[1]).hex()}" if md5 else None
    return File(without_secrets(url), url, int(size), web_stamp(reply.headers), checksum)


def web_stamp(headers: Any) -> str:
    """A `File.stamp` from the headers of a web server's reply."""
    return headers.get("ETag") or headers.get("Last-Modified") or ""


def _store_files(location: str) -> list[File]:
    files, pattern = object_store(location)
    bucket = "/".join(location.split("/")[:3])
    prefix = object_store(split_pattern(location, exists)[0])[1]

    def details() -> dict[str, Any]:
        if prefix == pattern and "/" in prefix and (info := files.info(prefix))["type"] == "file":
            return {prefix: info}
        return files.find(prefix, detail=True)

    found = {path: info for path, info in with_retries(location, details).items() if info["type"] == "file"}
    return [stored_file(f"{bucket}/{path.partition('/')[2]}", found[path]) for path in _matching(found, pattern)]


def stored_file(url: str, info: dict[str, Any]) -> File:
    """A `File` from fsspec's description of an object, which differs between the three stores."""
    etag = str(info.get("ETag") or info.get("etag") or "").strip('"')
    azure_md5 = (info.get("content_settings") or {}).get("content_md5")
    md5 = base64.b64decode(info["md5Hash"]) if info.get("md5Hash") else azure_md5
    if md5:
        return File(url, url, int(info["size"]), bytes(md5).hex(), f"md5:{bytes(md5).hex()}")
    return File(url, url, int(info["size"]), etag, f"etag:{etag}" if re.fullmatch("[0-9a-f]{32}", etag) else None)


def _hub_files(location: str, revisions: dict[str, str]) -> list[File]:
    """The matching files of a Hub dataset, at the commit that `revisions` holds or now receives."""
    from huggingface_hub import HfApi, RepoFile

    parts = re.fullmatch(r"hf://(?:datasets/)?([\w.-]+/[\w.-]+)(?:@([^/]+))?/?(.*?)/?", location)
    if not parts:
        raise SpotfitError(f"{location} names no dataset.\nWrite it as hf://datasets/OWNER/NAME[@REVISION][/PATH].")
    repository, revision, pattern = parts.groups()
    hub = HfApi()
    pin = f"{repository}@{revision or 'main'}"
    if pin not in revisions:
        revisions[pin] = str(with_retries(location, lambda: hub.dataset_info(repository, revision=revision)).sha)
    folder = re.sub(r"/?[^/]*([*?\[].*)?$", "", pattern, count=1) or None

    def tree() -> dict[str, RepoFile]:
        entries = hub.list_repo_tree(repository, folder, recursive=True, revision=revisions[pin], repo_type="dataset")
        return {entry.path: entry for entry in entries if isinstance(entry, RepoFile)}

    found = with_retries(location, tree)
    return [
        File(
            f"hf://datasets/{repository}/{entry.path}",
            f"hf://datasets/{repository}@{revisions[pin]}/{entry.path}",
            entry.size,
            entry.blob_id,
            f"sha256:{entry.lfs.sha256}" if entry.lfs else None,
        )
        for entry in map(found.__getitem__, _matching(found, pattern))
    ]
