"""What the columns of a table are for, judged by their names and by its first rows."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from train.data.formats.fields import CAPTION_FIELDS, as_text, folded
from train.data.pictures.table_keys import NOT_A_PHOTO, parse_name

ROWS_JUDGED = 200
DEFAULT_KEY = "id"
ENTRY_NAME = "image_key"
"""The column that gets the names in a JSON object such as kohya's, while `data.key` has its default."""
# The likeliest first.
USUAL_KEYS = (
    *("file_name", "filename", "image_file_name", "image_path", "img_path", "file_path", "filepath", "image_file"),
    *("image_name", "image_filename", "target", "image", "img", "path", "file", "picture", "photo", "key", "image_id"),
)
_NEVER_CAPTIONS = re.compile(
    r"(^|_)(id|uid|key|url|uri|link|path|file|filename|hash|md5|sha\d*|exif|date|time|at|status|error|split|license"
    r"|licence|source|author|uploader|user|rating|nsfw|format|ext|type|lang|language|version|model|negative|created|updated"
    r"|camera|sampler|size|mime|photographer|creator|owner|copyright|credit|software)(_|$)"
)
_WORDS = re.compile(r"[^\W\d_]{2}")
_SEVERAL_WORDS = re.compile(r"\w[ ,;|]+\w|[\u0e00-\u0e7f\u3040-\u9fff]{2}")

Samples = Mapping[str, Sequence[Any]]
"""The first values of each column."""


def samples_of(rows: Iterable[Any]) -> dict[str, list[Any]]:
    """The values in these rows, by column. What is empty, or is no row, is left out."""
    samples: dict[str, list[Any]] = {}
    for row in rows:
        for column, value in row.items() if isinstance(row, dict) else ():
            values = samples.setdefault(column, [])
            if value not in (None, "", []):
                values.append(value)
    return samples


def obvious_key(samples: Samples) -> str | None:
    """The column that names each row's picture, if one plainly does."""
    by_name = {folded(column): column for column in samples}
    usual = [by_name[name] for name in USUAL_KEYS if name in by_name]
    of_paths = [column for column in samples if _holds_paths(samples[column])]
    if found := [column for column in usual if column in of_paths]:
        return found[0]
    photos = [column for column in of_paths if not NOT_A_PHOTO.search(column)]
    if len(photos) == 1:
        return photos[0]
    return next((column for column in usual if folded(column) != "target"), None)


def name_each_others_rows(samples: Samples, key: str, other: str) -> bool:
    """Whether a row's file has another row's key for its name, as when the keys only number the rows."""
    keys, files = ([str(value) for value in samples.get(column, ())] for column in (key, other))
    stems = ["".join(parse_name(file).parts[-1:]) for file in files]
    return len(keys) == len(stems) and any(stem != own and stem in keys for own, stem in zip(keys, stems, strict=True))


def other_picture_columns(samples: Samples, key: str) -> list[str]:
    """The columns that name a second picture for each row, such as its mask."""

    def is_named_so(name: str) -> bool:
        return name.endswith(("_file_name", "_file_names")) or name == "source" or bool(NOT_A_PHOTO.search(name))

    others = (column for column in samples if folded(column) != folded(key))
    return [column for column in others if is_named_so(folded(column)) and _holds_paths(samples[column])]


def caption_candidates(samples: Samples, taken: Collection[str]) -> list[str]:
    """The columns that may hold the captions, if none has a usual name. `taken` are those with another use."""
    if any(folded(column) in CAPTION_FIELDS and values for column, values in samples.items()):
        return []
    taken = set(map(folded, taken))
    texts = {
        column: _texts(values)
        for column, values in samples.items()
        if folded(column) not in taken and not _NEVER_CAPTIONS.search(folded(column)) and not _holds_paths(values)
    }
    worded = [column for column in texts if 2 * len(texts[column]) > len(samples[column])]
    named = [column for column in worded if "caption" in folded(column)]
    phrases = [column for column in worded if any(map(_SEVERAL_WORDS.search, texts[column]))]
    return named or phrases or worded


def _texts(values: Sequence[Any]) -> list[str]:
    """Those of the values that are words. A list counts by its first item."""
    firsts = (item_texts(value)[0] if isinstance(value, list) else value for value in values)
    return [text for text in firsts if isinstance(text, str) and _is_words(text.strip())]


def _is_words(text: str) -> bool:
    """Whether the text is words, as against a number, a truth value, an address, an object or encoded bytes."""
    is_code = re.match(r"\w+://|\{|[\w+/=-]{40,}$|[\da-f-]{8,}$", text, re.ASCII)
    is_blank = text.lower() in ("true", "false", "yes", "no", "nan", "none", "null")
    return bool(_WORDS.search(text)) and not is_code and not is_blank


def item_texts(items: list[Any]) -> list[str]:
    """A list's items as text. An object such as COCO's `{"caption": ..., "id": ...}` gives its caption."""

    def text_of(item: Any) -> str:
        if isinstance(item, dict):
            item = next((item[name] for name in (*CAPTION_FIELDS, "raw") if name in item), item)
        return as_text([item]) or ""

    return list(map(text_of, items))


def _holds_paths(values: Sequence[Any]) -> bool:
    """Whether most of the values are the paths of pictures' files."""
    firsts = (value[0] if isinstance(value, list) else value for value in values)
    paths = [text for text in firsts if isinstance(text, str) and parse_name(text.strip()).extension]
    return 2 * sum(not path.startswith(("http:", "https:")) for path in paths) > len(values)
