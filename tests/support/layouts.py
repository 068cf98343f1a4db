"""Folders as other tools lay them out. Each has its files, settings, and the captions and repeats that it gives."""

import json

from tests.support.data import picture

A, B, C = (picture(seed) for seed in range(3))


def jsonl(**captions):
    return "".join(json.dumps({"file_name": f"{name}.jpg", "text": text}) + "\n" for name, text in captions.items())


LAYOUTS = {
    "plain": (
        {"a.v2.JPG": A, "a.v2.txt": "one\r\ntwo", "sub/b": B, "sub/b.json": '{"caption": "é"}', "sub/Thumbs.db": "x"},
        [],
        {"a.v2": ("one two", 1), "sub/b": ("é", 1)},
    ),
    "kohya": (
        {"img/10_cat/a.jpg": A, "img/2_dog/b.jpg": B, "img/2_dog/b.txt": "own", "model/sample/c.jpg": C},
        [],
        {"img/10_cat/a": ("cat", 10), "img/2_dog/b": ("own", 2)},
    ),
    "masks": ({"a.jpg": A, "a.txt": "one", "a-masklabel.png": B, "a.dng": b"II*\0"}, [], {"a": ("one", 1)}),
    "splits": (
        {
            "train/a.jpg": A,
            "train/metadata.jsonl": jsonl(a="trained"),
            "test/a.jpg": B,
            "test/metadata.jsonl": jsonl(a="tested"),
        },
        [],
        {"train/a": ("trained", 1)},
    ),
    "table over folder's caption": (
        {"3_cat/a.jpg": A, "3_cat/b.jpg": B, "3_cat/metadata.jsonl": jsonl(a="from the row", b=""), "README.md": "x"},
        [],
        {"3_cat/a": ("from the row", 3), "3_cat/b": ("cat", 3)},
    ),
    "blocked line": (
        {"a.jpg": A, "a.txt": "sky\nnsfw\nsea", "b.jpg": B, "b.txt": "sky"},
        ["data.blocklist=[nsfw]"],
        {"b": ("sky", 1)},
    ),
    "stated encoding": (
        {"a.jpg": A, "a.txt": "кот".encode("cp1251"), "b.jpg": B, "b.json": '{"text": "ёж"}'.encode("cp1251")},
        ["data.encoding=cp1251"],
        {"a": ("кот", 1), "b": ("ёж", 1)},
    ),
    "damaged JSON": (
        {"a.jpg": A, "a.json": "{", "b.jpg": B, "b.json": '{"title": "two"}'},
        ["data.caption={title}", "data.trigger=ohwx"],
        {"b": ("ohwx, two", 1)},
    ),
}


def captions_and_repeats(found):
    return {key: (caption, repeats) for key, (caption, repeats, _) in found.samples.items()}
