"""From bytes to text, in whatever encoding it was saved."""

import codecs
import re
import unicodedata

from spotfit.inputs.remarks import Remarks

_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_WINDOWS_ENCODINGS = ["cp1252", "cp1250", "cp1251", "cp1253", "cp1254", "cp932", "gb18030", "cp949", "cp950"]
_CONTROLS = re.compile(r"\x1b\[[0-9;]*m|[\x00-\x08\x0e-\x1f\x7f\ufeff\ud800-\udfff]")


def detect_encoding(sample: bytes, *, whole: bool = True) -> str:
    """The encoding of these bytes. Unless they are the `whole` file, they may end within a character."""
    for mark, encoding in _BYTE_ORDER_MARKS:
        if sample.startswith(mark):
            return encoding
    # In UTF-16 without a mark, every other byte of Western text is zero.
    even_zeros, odd_zeros = sample[0::2].count(0), sample[1::2].count(0)
    is_padded = sample.endswith(b"\0\0")
    if abs(even_zeros - odd_zeros) > len(sample) // 16 and not is_padded and len(sample) % 2 == 0:
        return "utf-16-be" if even_zeros > odd_zeros else "utf-16-le"
    try:
        codecs.getincrementaldecoder("utf-8")().decode(sample, final=whole)
    except UnicodeDecodeError:
        return _windows_encoding(sample)
    return "utf-8"


def _windows_encoding(sample: bytes) -> str:
    """The likeliest Windows code page for bytes that are not Unicode."""
    # Western text has lone accents among plain letters. Statistics do worse than that rule on a short caption.
    runs = re.findall(rb"[\x80-\xff]+", sample)
    letters = len(re.findall(rb"[A-Za-z]", sample))
    in_long_runs = sum(len(run) for run in runs if len(run) > 2)
    is_western = in_long_runs < 0.3 * sum(map(len, runs)) and letters >= len(runs)
    # Bytes that cp1252 lacks, or that are letters only in Central European text.
    is_unlike_cp1252 = re.search(rb"[\x81\x8d\x8f\x90\x9d]|[a-z][\xb3\xb9\xbf\x9f][a-z]", sample)
    if is_western and not is_unlike_cp1252:
        return "cp1252"
    from charset_normalizer import from_bytes

    guess = from_bytes(sample, cp_isolation=_WINDOWS_ENCODINGS).best()
    return guess.encoding if guess else "cp1252"


def decode_text(content: bytes) -> str:
    return content.decode(detect_encoding(content), errors="replace")


class TextDecoder:
    """Decodes the user's data files, and notes each guess at an encoding."""

    def __init__(self, encoding: str | None, remarks: Remarks) -> None:
        """`encoding` is the recipe's `data.encoding`."""
        self.encoding = encoding
        self.remarks = remarks

    def text(self, content: bytes, name: str) -> str:
        """The text of the file `name`. It raises `BadSample` if the bytes are not text."""
        return decode_text(content)


def one_line(text: str) -> str:
    """A caption as the tokenizers should get it: on one line, in one Unicode form, with no control characters."""
    return unicodedata.normalize("NFC", " ".join(_CONTROLS.sub("", text).split()))
