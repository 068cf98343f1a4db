"""Reads of remote files: whole downloads that resume and are checked, a file's start, and ranges of bytes."""

import hashlib
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from spotfit.errors import SpotfitError, TransientError
from spotfit.paths import cache_folder
from spotfit.storage.file_systems import object_store
from spotfit.storage.files import HTTP_TIMEOUT, File, stored_file, web_stamp
from spotfit.storage.locations import scheme_of
from spotfit.storage.retry import with_retries
from spotfit.storage.seals import is_sealed, seal, unseal
from spotfit.storage.temporary import temporary_folder

RANGE_BYTES = 16 << 20
PARALLEL_RANGES = 4
CHECKSUM_TRIES = 3
_WEB_SCHEMES = ("http", "https", "hf")
_connections = threading.local()


def download(file: File, destination: Path) -> None:
    """Copies a remote file to `destination`. A part left by an earlier try is continued, if it can be checked."""
    partial = destination.with_name(destination.name + ".part")
    algorithm, _, wanted = (file.checksum or "").partition(":")
    if not wanted and not is_sealed(partial):  # nothing would show that it was damaged meanwhile
        partial.unlink(missing_ok=True)
    unseal(partial)
    seen = set()
    for _ in range(CHECKSUM_TRIES):
        partial.touch()
        try:
            with_retries(file.name, lambda: _continue(file, partial), progress=lambda: partial.stat().st_size)
        except FileNotFoundError:
            raise SpotfitError(f"{file.name} has gone since the run listed it.\nPut it back.") from None
        except TransientError:
            seal(partial)
            raise
        with partial.open("rb") as stream:
            digest = hashlib.file_digest(stream, algorithm.replace("etag", "md5")).hexdigest() if wanted else ""
        # The ETag of an encrypted S3 object is no MD5, so there two downloads that agree are proof enough.
        is_intact = digest == wanted or (algorithm == "etag" and digest in seen)
        if is_intact and partial.stat().st_size == file.size:
            partial.replace(destination)
            return
        seen.add(digest)
        partial.unlink()
    raise SpotfitError(f"{file.name} does not match its checksum after {CHECKSUM_TRIES} downloads.\nUpload it again.")


def _continue(file: File, partial: Path) -> None:
    """Appends to `partial` the bytes that it lacks."""
    if partial.stat().st_size >= file.size:
        return
    if scheme_of(file.url) in _WEB_SCHEMES:
        _from_web(file, partial)
    else:
        _from_store(file, partial)
    if partial.stat().st_size < file.size:
        raise ConnectionError("the download ended early")


def changed_under_run(name: str) -> SpotfitError:
    """The error for a file that is no longer the one that the run listed."""
    return SpotfitError(f"{name} has changed since the run listed it.\nPut the old one back, or start a new run.")


def _request_for(url: str) -> tuple[str, dict[str, str]]:
    """The web address and the headers that fetch a file. One on the Hub gets the user's token."""
    headers = {"Accept-Encoding": "identity"}
    if not (on_hub := re.fullmatch(r"hf://datasets/([^@]+)@(\w+)/(.+)", url)):
        return url, headers
    from huggingface_hub import hf_hub_url
    from huggingface_hub.utils import build_hf_headers

    return hf_hub_url(on_hub[1], on_hub[3], repo_type="dataset", revision=on_hub[2]), headers | build_hf_headers()


def _from_web(file: File, partial: Path) -> None:
    """Continues a download by HTTP. It starts again if the server sends no ranges."""
    import requests

    url, headers = _request_for(file.url)
    if start := partial.stat().st_size:
        headers["Range"] = f"bytes={start}-"
    with requests.get(url, headers=headers, stream=True, timeout=HTTP_TIMEOUT) as reply:
        reply.raise_for_status()
        if url == file.url and web_stamp(reply.headers) != file.stamp:
            raise changed_under_run(file.name)
        with partial.open("ab" if reply.status_code == 206 else "wb") as stream:
            while stream.tell() <= file.size and (chunk := reply.raw.read1(1 << 20, decode_content=False)):
                stream.write(chunk)


def _from_store(file: File, partial: Path) -> None:
    """Continues a download from an object store, several ranges at a time."""
    files, path = object_store(file.url)
    if stored_file(file.url, files.info(path)).stamp != file.stamp:
        raise changed_under_run(file.name)

    def fetch(start: int) -> bytes:
        end = min(start + RANGE_BYTES, file.size)
        chunk = files.cat_file(path, start=start, end=end)
        if len(chunk) != end - start:
            raise ConnectionError("the store sent a short range")
        return chunk

    starts = range(partial.stat().st_size, file.size, RANGE_BYTES)
    with partial.open("ab") as stream, ThreadPoolExecutor(PARALLEL_RANGES) as pool:
        for first in range(0, len(starts), PARALLEL_RANGES):
            stream.writelines(pool.map(fetch, starts[first : first + PARALLEL_RANGES]))


def read_head(file: File, most: int) -> bytes:
    """The first bytes of a local or remote file, up to `most`."""
    if file.is_local:
        with open(file.url, "rb") as stream:
            return stream.read(most)
    with temporary_folder(cache_folder()) as folder:
        (copy := folder / "head").touch()
        with_retries(file.name, lambda: _continue(replace(file, size=min(file.size, most)), copy))
        return copy.read_bytes()[:most]


def read_range(file: File, start: int, size: int) -> bytes:
    """A range of a remote file's bytes. No checksum covers a part of a file, so only its length is checked."""

    def from_web() -> bytes:
        import requests

        url, headers = _request_for(file.url)
        if not hasattr(_connections, "session"):  # each thread keeps its connection open
            _connections.session = requests.Session()
        headers["Range"] = f"bytes={start}-{start + size - 1}"
        with _connections.session.get(url, headers=headers, stream=True, timeout=HTTP_TIMEOUT) as reply:
            reply.raise_for_status()
            if url == file.url and web_stamp(reply.headers) != file.stamp:
                raise changed_under_run(file.name)
            if reply.status_code != 206:
                raise SpotfitError(f"{file.name}: its server sends no ranges, which nodes need.\nCopy it to a bucket.")
            return reply.content

    def fetch() -> bytes:
        if scheme_of(file.url) in _WEB_SCHEMES:
            content = from_web()
        else:
            files, path = object_store(file.url)
            content = files.cat_file(path, start=start, end=start + size)
        if len(content) != size:
            raise ConnectionError("the range came short")
        return content

    return with_retries(file.name, fetch)
