"""From bytes to text, in whatever encoding it was saved."""

import logging
import math
import re
import unicodedata
from pathlib import Path

from charset_normalizer import CharsetMatch, from_bytes
from charset_normalizer.utils import identify_sig_or_bom

from spotfit.errors import BadSample, SpotfitError
from spotfit.inputs.remarks import Remark, Remarks

log = logging.getLogger(__name__)

# The last two are those with a byte order mark. With `ascii` in this list, the library would skip cp1252 at times.
_UNICODE = ["utf_8", "utf_16", "utf_32"]
# Each further code page would take short Western captions for its own.
_GUESSES = ["cp1252", "cp932", "gb18030", "cp949", "cp950", "utf_16_le", "utf_16_be"]
_PRECEDENCE = {"utf_8": -1, "utf_16_le": 1, "utf_16_be": 1}
_CONTROLS = re.compile(r"\x1b\[[0-9;]*m|[\x00-\x08\x0e-\x1f\x7f\ud800-\udfff]")
_NOT_ASCII = re.compile(r"[^\r\n]{0,15}[^\x00-\x7f][^\r\n]{0,30}")

UNDECODABLE = "its text is damaged, or is neither Unicode nor in data.encoding"
CONTROLS_REMOVED = Remark("Control characters and halves of characters are left out of captions", "caption")
BYTES_REPLACED = Remark(
    "Text has bytes that do not fit its encoding. A new run would refuse them, and this one reads each as \ufffd",
    "file",
    topic="change",
)
STATED_ENCODING_USED = Remark("data.encoding has decoded a file", topic="count")
_GUESSED_ANEW = Remark(
    "Text that is not Unicode may have changed, since its encoding is guessed in another way", "file", topic="change"
)


def detect_encoding(content: bytes, stated: str | None = None) -> str:
    """The codec for these bytes: Unicode, or else the `stated` one or a guess. If none fits, decoding says where."""
    marked, _ = identify_sig_or_bom(content)
    if marked in _UNICODE:  # a file that names its encoding is damaged, and not in another, if it does not fit
        return marked
    candidates = _UNICODE + ([stated] if stated else _GUESSES)
    # With no threshold, every candidate that fits is listed, likeliest first, however odd its text looks.
    readings = from_bytes(content, cp_isolation=candidates, threshold=math.inf, preemptive_behaviour=False)
    reading = min(readings, key=_precedence, default=None)
    if reading is None:
        return "utf_8"
    return stated if stated and _is_utf_8_by_chance(reading, stated) else reading.encoding


def _precedence(reading: CharsetMatch) -> tuple[bool, int, float, bool]:
    """Sorts readings so that what is valid UTF-8 is UTF-8, and Western text wins a draw."""
    text = str(reading).rstrip("\0")
    is_full_of_zeros = text.count("\0") > len(text) / 8
    return is_full_of_zeros, _PRECEDENCE.get(reading.encoding, 0), reading.chaos, reading.encoding != "cp1252"


def _is_utf_8_by_chance(reading: CharsetMatch, stated: str) -> bool:
    """Whether the stated code page must win. A few Chinese words in GBK are valid UTF-8, but mix its alphabets."""
    text = str(reading)
    if reading.encoding != "utf_8" or len(reading.raw.decode(stated, "replace")) != len(text):
        return False
    words = re.findall(r"[^\x00-\x7f]+", text)
    return any(len({unicodedata.name(each, "")[:4] for each in word if each.isalpha()}) > 1 for word in words)


class TextDecoder:
    """Decodes the user's data files, and notes each guess at an encoding."""

    def __init__(self, encoding: str | None, remarks: Remarks, as_first_read: bool = False) -> None:
        """`encoding` is the recipe's `data.encoding`, and `as_first_read` is the shard's."""
        self.encoding = encoding
        self.remarks = remarks
        self.as_first_read = as_first_read

    def encoding_of(self, content: bytes, name: str) -> str:
        """The codec for the file `name`, judged by this part of it."""
        encoding = detect_encoding(content, self.encoding)
        if encoding not in _UNICODE and self.encoding:
            self.remarks.add(STATED_ENCODING_USED)
        elif encoding not in _UNICODE:
            guess = Remark(
                f"Text that is not marked as Unicode is read as {encoding}, which is a guess",
                "file",
                "Set data.encoding to the files' encoding, such as cp1252, cp1251 or gbk, or save them as UTF-8.",
            )
            self.remarks.add(guess, f'"{_excerpt(content.decode(encoding))}" in {name}')
            if self.as_first_read:
                self.remarks.add(_GUESSED_ANEW, name)
        return encoding

    def text(self, content: bytes, name: str) -> str:
        """The text of the file `name`. It raises `BadSample` if the bytes are not text."""
        encoding = self.encoding_of(content, name)
        try:
            return content.decode(encoding).removeprefix("\ufeff")
        except UnicodeDecodeError:
            if not self.as_first_read:
                raise BadSample(UNDECODABLE) from None
        self.remarks.add(BYTES_REPLACED, name)  # the run's place in its epoch counts this sample
        return content.decode(encoding, "replace")


def read_settings_text(path: Path) -> str:
    """The text of a recipe, a price list or a list of requirements. A guess at its encoding is warned of."""
    content = path.read_bytes()
    encoding = detect_encoding(content)
    try:
        text = content.decode(encoding).removeprefix("\ufeff")
    except UnicodeDecodeError:
        raise SpotfitError(f"{path} is not text in any usual encoding.\nSave it as UTF-8.") from None
    if encoding not in _UNICODE:
        log.warning("%s is read as %s, which is a guess (%r). Save it as UTF-8.", path, encoding, _excerpt(text))
    return text


def _excerpt(text: str) -> str:
    """A few words in which a wrong guess would show."""
    found = _NOT_ASCII.search(text)
    return (found[0] if found else text[:45]).strip()


def one_line(text: str, remarks: Remarks | None = None, name: str = "") -> str:
    """A caption as the tokenizers should get it: on one line, in one Unicode form, with no control characters.

    If any are removed, that is noted in `remarks`, with the sample's `name`.
    """
    text, removed = _CONTROLS.subn("", text.replace("\ufeff", ""))
    if removed and remarks is not None:
        remarks.add(CONTROLS_REMOVED, name)
    return unicodedata.normalize("NFC", " ".join(text.split()))
