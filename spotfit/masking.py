"""What counts as a secret, and text without it. All that Spotfit prints or stores of a user's settings passes here.

A secret is known by its place, such as an address's login or the value after `--token`, or by its value, once the
environment or a recipe has shown it. docs/secrets.md lists both.
"""

import hashlib
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any
from urllib.parse import quote, unquote

MASK = "[hidden]"
_ANY_MASK = re.compile(r"\[hidden(-[0-9a-f]{8})?\]?")
Span = tuple[int, int]

_SECRET_NAME = re.compile(
    r"(password|passwd|passphrase|secret|credentials?|authorization|connection_?string(_\w+)?|webhook(_url)?"
    r"|(api|access|secret|private|account|auth|license|subscription|hf|wandb|openai)_?key(_?id)?"
    r"|(^|api|access|auth|hf|hub|sas|session|security)_?token|(^|_)sas|signature)$"
)
# These may also name a column, or a token of a vocabulary, so the value decides.
_DOUBTFUL_NAME = re.compile(r"(token|_pwd|(^|_)(auth|jwt|hmac|sig|pass)|^(rl)?key)$")
_VOCABULARY = re.compile(
    r"(^|_)(bos|eos|pad|unk|sep|cls|mask|special|start|end|stop|image|class|instance|trigger|modifier|placeholder"
    r"|initializer)_?token$"
)
_ORDINARY_VALUE = re.compile(r".{0,5}|[a-z_.-]{,11}|[\d.]{,11}|<.*>|\[.*\]")
_TOO_COMMON = re.compile(r".{0,5}|[a-z]{,7}|[\d.]{,7}")  # to be masked wherever it shows
_IN_A_QUERY = {"sig": "signature", "code": "key"}  # what Azure means by them
# What changes, beside the signature, each time that an address is signed.
_SIGNING_NAME = re.compile(
    r"x-(amz|goog)-.*|s([eiprstv]|ig|ip|pr|rt|es|dd|k[a-z]{1,3})|exp(ires?)?|policy|key-pair-id|googleaccessid|code",
    re.IGNORECASE,
)

# Where a secret stands in any text. The first group of each pattern is the secret.
_LOGIN = r"""[^\s/:"\[]*:(?!//)"""
_NO_PORT = r"""(?!\d{1,5}[/,?#'"\\])"""
_TO_LAST_AT = r"""(?:(?!\w:/)[^\s"])*"""
_PLACES = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"""https?://?([^\s/"?#]+)@""",  # a `Path` makes one slash of two
        rf"""https?://(?![^\s/"]*@)({_LOGIN}{_NO_PORT}(?:(?!:/)[^\s"@])*+(?:@[^\s/"]*)?)@""",
        # A cloud's key may hold / and @. A bucket has no port, so a colon shows a key even if its end is cut off.
        rf"""\b(?:s3a?|gs|az)://?(?!arn:)({_LOGIN}(?:{_TO_LAST_AT}(?=@)|[\w/+=]+))""",
        rf"(?<=\w\w)(?<!http)(?<!https)://?(?!arn:)({_LOGIN}{_NO_PORT}{_TO_LAST_AT})@",
        r"""(?:hooks\.slack\.com|discord(?:app)?\.com/api/webhooks|\.webhook\.office\.com)/([^\s"'\\]+)""",
        r"""webhook[\w-]{,4}[\s=:"']{1,4}https?://[^\s/"']+/([^\s"'\\]+)""",
        r"\b(?:Authorization: *(?:Bearer|Basic|Token)|Bearer(?= +[\w.~+/=-]{16})) +([\w.~+/=-]+)",
        r"""\b(?:AccountKey|SharedAccessKey|SharedAccessSignature)=([^\s;"'\\]+)""",
        r"(?-i:\b(hf_[A-Za-z0-9]{30,}|gh[pousr]_[A-Za-z0-9]{30,}|github_pat_\w{30,}))",
    )
]

_QUERY = re.compile(r"""[?&#]((?:(?![,;|]\w+://)[^\s"'<>{}\\]|\\u0026|\\/)+)(?<![:,.)\]])""")
_PLAIN_PARAMETER = re.compile(r"[\w.-]{,20}=([a-z_./-]{,20}|[\w.-]{,5}|[\d.-]*)|[a-z]{,11}")
# What stands before a value, with its name.
_FLAG = re.compile(r"""(?<![\w-])--?(\w[\w.-]{,60})(?:=|["']?,? +(?!["']?--))""")
_VARIABLE = re.compile(r"(?<!\w)([A-Z][A-Z0-9_]{,60})=(?!=)")
_ASSIGNMENT = re.compile(r"""(?<![\w./?&-])(\w[\w.-]{,60})(?:=|\\?["'] *: *)""")
_HEADER = re.compile(r"\A([\w-]{,60}): +")
_VALUE = re.compile(r"""\\?"([^"\\]+)|'([^']+)|([^\s"'`\\]+(?<![:,\]}]))""")

# Names in stored runs follow from these two, so they must go on matching what they did.
_WEB_LOGIN = re.compile(r"(https?://)[^/@\s]+@(?:[^/@\s\"?#]*@)*", re.IGNORECASE)
_WEB_QUERY = re.compile(r"((?:https?://|url: /)[^?\s]*)\?((?:[^\s\"]*&)?[^\s'\")]*)", re.IGNORECASE)

_remembered: set[str] = set()


def masked(text: str) -> str:
    """The text, with `MASK` in place of each secret."""
    return _masked(text, known_secrets())


def masked_address(location: str) -> str:
    """A path or an address, masked the same whatever this process knows, since stored ones are compared and opened."""
    return _hidden(location, _places_in_addresses(location)) if "://" in location else location


def masked_arguments(arguments: Sequence[str]) -> list[str]:
    """A program's arguments. They are no prose, so more in them counts as a secret.

    The result stays the same when only a secret is renewed, and changes with anything else.
    """
    places = zip(arguments, _places_in_arguments(arguments), strict=True)
    known = known_secrets()
    return [_hidden(each, [*spans, *_known_in(each, known)], _mask_with_digest) for each, spans in places]


def masked_document(document: Any) -> Any:
    """Nested lists and mappings, with each text masked."""
    return _masked(document, known_secrets())


def without_secrets(text: str) -> str:
    """Removes the login and the whole query from every web address. What is left names a file in a stored run."""
    return _WEB_QUERY.sub(r"\1", _WEB_LOGIN.sub(r"\1", text))


def has_mask(text: str) -> bool:
    return bool(_ANY_MASK.search(text))


def secrets_in(arguments: Sequence[str]) -> list[str]:
    """The secrets in a program's arguments, or in addresses, in each form in which a program may print them."""
    places = zip(arguments, _places_in_arguments(arguments), strict=True)
    return sorted({form for each, spans in places for start, end in spans for form in _forms_of(each[start:end])})


def remember(secrets: Iterable[str]) -> None:
    """Has this process mask these values from now on, wherever they show."""
    _remembered.update(*map(_forms_of, secrets))


def _masked(value: Any, known: set[str]) -> Any:
    if isinstance(value, dict):
        return {_masked(key, known): _masked(each, known) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_masked(each, known) for each in value]
    return _hidden(value, [*_places_in(value), *_known_in(value, known)]) if isinstance(value, str) else value


def _hidden(text: str, spans: Iterable[Span], mask_of_query: Callable[[str], str] = lambda _: MASK) -> str:
    parts: list[str] = []
    shown_from = 0
    for start, end in sorted(spans, key=lambda span: (span[0], -span[1])):
        if start > shown_from or not parts:
            is_query = text[start - 1 : start] == "?"
            parts += [text[shown_from:start], mask_of_query(text[start:end]) if is_query else MASK]
        shown_from = max(shown_from, end)
    return "".join([*parts, text[shown_from:]])


def _mask_with_digest(query: str) -> str:
    """A query is hidden whole, though it may also say which file is meant. A digest of that part tells two apart."""
    rest = [
        (name, value)
        for name, value in _parameters(query)
        if not (_is_secret(name, value, strictly=True) or _SIGNING_NAME.fullmatch(name))
    ]
    return f"[hidden-{hashlib.sha256(ascii(rest).encode()).hexdigest()[:8]}]" if rest else MASK


def _plain(name: str) -> str:
    return re.sub(r"\W", "_", name.lower())


def _may_be_secret(name: str) -> bool:
    name = _plain(name)
    return bool(_SECRET_NAME.search(name) or _DOUBTFUL_NAME.search(name)) and not _VOCABULARY.search(name)


def _is_secret(name: str, value: str, *, strictly: bool) -> bool:
    """Whether a value of this name is one. Unless `strictly`, a plain word is not, as in "pass --token first"."""
    if not _may_be_secret(name) or has_mask(value) or value.lower() in ("", "true", "false", "none", "null"):
        return False
    return bool(strictly and _SECRET_NAME.search(_plain(name))) or not _ORDINARY_VALUE.fullmatch(value)


def _parameters(query: str) -> list[tuple[str, str]]:
    pairs = (each.partition("=") for each in re.split(r"&amp;|[&;?#]|\\u0026", query))
    return [(name, value) for name, _, value in pairs]


def _places_in_addresses(text: str) -> Iterator[Span]:
    for pattern in _PLACES:
        yield from (found.span(1) for found in pattern.finditer(text))
    for query in _QUERY.finditer(text):
        named = ((name, value) for name, value in _parameters(query[1]) if re.fullmatch(r"[\w.-]{1,60}", name))
        if any(_is_secret(_IN_A_QUERY.get(name.lower(), name), value, strictly=True) for name, value in named):
            yield query.span(1)


def _named_values(text: str, patterns: Iterable[re.Pattern[str]], *, strictly: bool) -> Iterator[Span]:
    for pattern in patterns:
        end = 0
        for name in pattern.finditer(text):
            if name.start() >= end and _may_be_secret(name[1]) and (value := _VALUE.match(text, name.end())):
                start, end = value.span(value.lastindex or 0)
                if _is_secret(name[1], text[start:end], strictly=strictly):
                    yield start, end


def _places_in(text: str) -> Iterator[Span]:
    yield from _places_in_addresses(text)
    yield from _named_values(text, (_FLAG, _VARIABLE), strictly=False)


def _places_in_arguments(arguments: Sequence[str]) -> Iterator[list[Span]]:
    """For each argument, where its secrets are."""
    for before, argument in zip(["", *arguments], arguments, strict=False):
        spans = [*_places_in(argument), *_named_values(argument, (_ASSIGNMENT, _HEADER), strictly=True)]
        is_value = re.fullmatch(r"--?\w[\w.-]*", before) and not argument.startswith("--")
        if is_value and _is_secret(before.lstrip("-"), argument, strictly=True):
            spans.append((0, len(argument)))
        named = re.fullmatch(r"[-+]*(\w[\w.-]*)=(.+)", argument, re.DOTALL)
        if named and _is_secret(named[1], named[2], strictly=True):
            spans.append(named.span(2))
        # A server may call its signature anything.
        for address in _WEB_QUERY.finditer(argument):
            query = _QUERY.match(argument, address.end(1))
            if query and not has_mask(query[1]) and not all(map(_PLAIN_PARAMETER.fullmatch, query[1].split("&"))):
                spans.append(query.span(1))
        yield spans


@lru_cache(maxsize=1024)
def _forms_of(secret: str) -> frozenset[str]:
    """A secret and its secret parts, as programs print them."""
    parts = {secret, *(secret[start:end] for start, end in _places_in_addresses(secret))}
    parts |= {value for name, value in _parameters(secret) if _is_secret(name, value, strictly=True)}
    if web := re.fullmatch(r"https?://[^/]+/?(.*)", secret):
        if not _ORDINARY_VALUE.fullmatch(web[1]):
            parts.add(web[1])  # an HTTP library's error has the host and the path apart
    elif "=" not in secret.partition(":")[0]:
        parts.add(secret.partition(":")[2])  # a login's password
    parts = {part for part in parts if not _TOO_COMMON.fullmatch(part) and not has_mask(part)}
    return frozenset(
        form
        for part in parts
        for form in (part, unquote(part), quote(part, safe="", errors="replace"), json.dumps(part)[1:-1])
    )


@lru_cache(maxsize=1024)
def _secrets_of_variable(name: str, value: str) -> frozenset[str]:
    if _is_secret(name, value, strictly=True) and not os.path.exists(value):  # the path of a key's file is none
        return _forms_of(value.strip())
    return frozenset()


def known_secrets() -> set[str]:
    """The values that the environment or a recipe has shown to be secrets."""
    known = set(_remembered)
    for name in list(os.environ):  # another thread may be changing it
        known |= _secrets_of_variable(name, os.environ.get(name, ""))
    return known


def _known_in(text: str, known: set[str]) -> Iterator[Span]:
    for secret in known:
        if secret in text:
            is_a_word = secret.isalpha() and len(secret) < 12  # which can be a part of another by chance
            pattern = rf"\b{secret}\b" if is_a_word else re.escape(secret)
            yield from (found.span() for found in re.finditer(pattern, text))
