"""From bytes to text, in whatever encoding it was saved."""

import re
import unicodedata
from pathlib import Path

from spotfit.console import log
from spotfit.errors import BadSample, SpotfitError
from spotfit.inputs.remarks import Remark, Remarks

_UNICODE = ("utf_8", "utf_8_sig", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "utf_32_le", "utf_32_be")
# Each further code page would take short Western captions for its own.
_CODE_PAGES = ("cp1252", "cp932", "gb18030", "cp949", "big5hkscs")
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
    import chardet

    candidates = ("ascii", *_UNICODE, *_CODE_PAGES)
    found = chardet.detect(content, max_bytes=len(content) or 1, include_encodings=candidates, compat_names=False)
    codec = (found["encoding"] or stated or "utf_8").replace("-", "_").replace("ascii", "utf_8")
    if stated and (codec not in _UNICODE or (codec == "utf_8" and _fits_both(content, stated))):
        return stated
    return codec


def _fits_both(content: bytes, stated: str) -> bool:
    """Whether this UTF-8 is also text in the stated code page, character for character. The user's word then decides.

    A few Chinese words in GBK can be valid UTF-8 by chance, as letters of two bytes. Western accents are no chance.
    """
    as_utf_8 = content.decode(errors="replace")
    return "\xff" < max(as_utf_8, default="") < "\u0800" and len(content.decode(stated, "replace")) == len(as_utf_8)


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
                f"Text that is not Unicode is read as {encoding}, which is a guess",
                "file",
                "Set data.encoding to the files' encoding, such as cp1252, cp1251 or gbk, or save them as UTF-8.",
            )
            self.remarks.add(guess, f'"{_excerpt(content.decode(encoding, "replace"))}" in {name}')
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
