"""What must not be seen of a launch's secrets, and text without it."""

from __future__ import annotations

import codecs
import contextlib
import json
import re
from typing import Any, Iterator
from urllib.parse import quote, unquote

from spotfit.remote.protocol import Secrets, SupervisorJob

SHORTEST = 8  # a shorter text, such as a flag, would match harmless words
PIECE_BYTES = 64 << 10
PUBLIC = ("type", "project_id", "universe_domain", "AWS_DEFAULT_REGION")  # they only travel with a login
# In a connection string or a query. It looks ahead, since one value can hold the next name.
NAMED_VALUE = r"(?i)(?:key|sig|signature|token|secret|password|credential)=(?=([^;&\s]+))"


def _texts(document: Any) -> Iterator[str]:
    """Each text in nested lists and mappings, and in any of those texts that is itself JSON."""
    if isinstance(document, dict):
        document = [value for name, value in document.items() if name not in PUBLIC]
    if isinstance(document, list):
        for each in document:
            yield from _texts(each)
    elif isinstance(document, str):
        yield document
        with contextlib.suppress(ValueError, RecursionError):
            yield from _texts(json.loads(document))


def _in_addresses(text: str) -> Iterator[str]:
    """The login, the password and the query of each address in the text, and the query's long values."""
    yield from re.findall(r"https?://([^\s/]+)@", text)
    for password in (r"\S+?", r"\S+"):  # an @ may be in the password, or in the path
        for login in re.findall(rf"://([^\s/:]*:({password}))@", text):
            yield from login
    for query in re.findall(r"://[^\s?]*\?([^\s'\"]*=[^\s'\"]*)", text):
        yield from (query, *re.findall(r"=([^&]{16,})", query), *re.findall(NAMED_VALUE, query))


class Mask:
    """Holds the texts that are secret, each in the forms in which programs print it."""

    def __init__(self) -> None:
        self.hidden: list[str] = []
        """Longest first, so that a whole goes before its parts."""

    def learn(self, secrets: Secrets, job: SupervisorJob) -> None:
        # An HTTP library's error has an address's path apart from its host.
        found = [(secrets.webhook or "").split("/", 3)[-1]]
        for text in _texts([secrets.env, secrets.files, secrets.webhook, (secrets.registry or [])[1:], job.hidden]):
            found += [text, *text.splitlines(), *re.findall(NAMED_VALUE, text), *_in_addresses(text)]
        for text in _texts([job.job, job.env, [file.url for file in job.fetch]]):
            found += _in_addresses(text)
        self.add(*found)

    def add(self, *texts: str) -> None:
        plain = {form.strip() for text in texts for form in (text, unquote(text)) if len(form.strip()) >= SHORTEST}
        forms = {form for text in plain for form in (text, json.dumps(text)[1:-1], quote(text, "", errors="replace"))}
        self.hidden = sorted({*self.hidden, *forms}, key=len, reverse=True)

    def cover(self, text: str) -> str:
        for secret in self.hidden:
            text = text.replace(secret, "[secret]")
        return text

    def pieces(self, stream: Any) -> Iterator[str]:
        """A stream's text as it comes, masked, and cut only where no secret can lie across the cut."""
        decoder, held = codecs.getincrementaldecoder("utf-8")("replace"), ""
        while content := stream.read1(PIECE_BYTES):
            text = held + decoder.decode(content)
            cut = text.rfind("\n") + 1  # each line of a secret is hidden by itself
            if len(text) - cut > PIECE_BYTES:
                text = self.cover(text)
                cut = self._open_end(text)
            held = text[cut:]
            yield self.cover(text[:cut])
        if held := self.cover(held):  # a program can be killed in the middle of a secret
            cut = self._open_end(held)
            yield f"{held[:cut]}[secret]\n" if len(held) - cut >= SHORTEST else f"{held}\n"

    def _open_end(self, text: str) -> int:
        """Where the text's end starts to read like the beginning of a secret. Its length, if it does not."""
        sizes = (size for secret in self.hidden for size in range(len(secret)) if text.endswith(secret[:size]))
        return len(text) - max(sizes, default=0)
