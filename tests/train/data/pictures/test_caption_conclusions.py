"""What users are told of their captions: the columns that were chosen or left, and the settings that do nothing."""

import json

import pytest

from spotfit.errors import SpotfitError
from tests.support import data
from tests.support.indexed_pictures import PICTURE, indexed, write


def with_table(table, *overrides):
    write(["a.png"])
    data.files(".", {"t.csv": table})
    return indexed("data.metadata=t.csv", "data.trigger=t", *overrides)


@pytest.mark.parametrize(
    ("table", "caption", "warnings"),
    [
        ("id,text\na,a wall\n", "t, a wall", []),
        ("Image,text\na.png,a wall\n", "t, a wall", ["column Image of t.csv is taken to name the pictures"]),
        (",id,text\n0,a,a wall\n", "t, a wall", []),
        (
            "id,file,text\na,b.png,a wall\nb,a.png,sky\n",
            "t, a wall",
            ["set `data.key: file`", "not used: file.", "1 row"],
        ),
        ("id,text,prompt,score\na,a wall,bricks,3\n", "t, a wall", ["Columns of t.csv are not used: prompt, score."]),
        (
            "id,about,url,mood\na,a wall,http://a.example/a b,calm\n",
            "t, a wall",
            ["taken from the column about of t.csv", "not used: url, mood."],
        ),
        (
            "id,title,about\na,old wall,a red wall\n",
            "t",
            ["from title, about of t.csv, since any of them could be meant", "no caption but the trigger"],
        ),
        ("id,tags\na,red_wall sky\n", "t, red wall, sky", ["taken from the column tags"]),
    ],
)
def test_every_column_is_used_or_named(table, caption, warnings):
    found = with_table(table)
    assert found.captions == {"a": caption}
    assert [len(found.said(words)) for words in warnings] == [1] * len(found.warnings)


def test_a_columns_separator_holds_for_the_whole_table_and_a_guess_is_named():
    write(["b.png", "c.png"])
    found = with_table("id,tags\na,solo smile\nb,long_hair hat\nc,sky\n", "data.caption={tags}")
    assert (found.captions["a"], found.warnings) == ("t, solo, smile", [])
    found = with_table('id,tags\na,red_hat day\nb,"long hair, hat"\nc,sky\n', "data.caption={tags}")
    assert found.captions["a"] == "t, red hat day"
    assert found.said("Tags in the column tags of t.csv are split at commas, which is a guess")


@pytest.mark.parametrize(
    ("overrides", "caption", "said"),
    [
        ([], "t, its own", "Caption files are used in place of the column text of t.csv (1 picture: a)"),
        (["data.caption={text}"], "t, a wall", "Caption files are not used, since data.caption"),
    ],
)
def test_what_a_caption_file_overrides_or_is_overridden_by_is_named(overrides, caption, said):
    write([], {"a.txt": "its own"})
    found = with_table("id,text\na,a wall\n", *overrides)
    assert (found.captions, found.said(said)) == ({"a": caption}, found.warnings)
    assert len(found.warnings) == 1


def test_kohyas_metadata_gives_each_caption_with_its_tags():
    write(["a.png", "b.png"])
    entries = {"a": {"caption": "a wall", "tags": "red_brick, sky"}, "C:/old/photos/b.png": {"tags": "sea"}}
    data.files(".", {"meta.json": json.dumps(entries)})
    found = indexed("data.metadata=meta.json")
    assert (found.captions, found.warnings) == ({"a": "a wall, red brick, sky", "b": "sea"}, [])


def test_a_member_serves_templates_and_is_named_if_unused():
    data.tar("photos/a.tar", {"a.png": PICTURE, "a.cls": "7", "a.note": "a wall"})
    found = indexed("data.caption=class {cls}")
    assert found.captions == {"a": "class 7"}
    assert found.said("are not used: note.")


def test_caption_files_that_hold_no_caption_are_named():
    texts = {"a": r"{\rtf1 red}", "b": "0 0.5 0.5 0.2 0.3", "c": '{"caption": "red"}', "d": "\n", "e": "{red}, 1 wall"}
    write([f"{key}.png" for key in texts], {f"{key}.txt": text for key, text in texts.items()})
    found = indexed("data.trigger=t")
    assert found.said("trained as they are (3 files: a, b, c)") and found.said("are empty (1 file: d)")


def test_a_table_with_no_header_is_told_to_get_one():
    rows = "a.jpg#0\ta wall\na.jpg#1\tbricks\n"
    with pytest.raises(SpotfitError, match="has no header"):
        with_table(rows)
    assert with_table(f"id\ttext\n{rows}").captions == {"a": "t, a wall|t, bricks"}


def test_the_origins_of_captions_are_counted():
    write(["a.png", "b.png", "2_wall/c.png", "d.png"], {"a.txt": "one\ntwo", "b.json": '{"prompt": "a sky"}'})
    found = indexed("data.trigger=t")
    for origin in ("caption files", "the field prompt of their JSON", "their folder's name", "only the trigger"):
        assert f"{origin} (1)" in found.sources[0]
    assert found.said("no caption but the trigger (1 picture: d)") and found.said("data.caption_lines")


def test_pictures_that_all_have_only_the_trigger_are_warned_of_if_a_table_lies_unused():
    write(["a.png"])
    assert not indexed("data.trigger=t").warnings
    write([], {"list.csv": "id,text\na,a wall\n"})
    assert indexed("data.trigger=t").said("no caption but the trigger")


def test_the_fields_of_img2datasets_shards_take_one_line():
    details = json.dumps({"url": "u", "key": "k", "caption": "a wall", "similarity": 0.3, "NSFW": "no", "width": 8})
    for name in "ab":
        data.tar(f"photos/{name}.tar", {f"{name}.png": PICTURE, f"{name}.txt": "a wall", f"{name}.json": details})
    (warning,) = indexed("data.filter=similarity > 0.2").warnings
    assert "are not used: url, NSFW." in warning


@pytest.mark.parametrize(
    ("setting", "said"),
    [
        ("data.blocklist=[logo, sky]", "data.blocklist has 1 tag that no caption has: logo."),
        ("data.tags.columns=[keywords]", "data.tags.columns names keywords"),
        ("data.tags.separator=space", "data.tags.separator has no effect"),
        ("data.caption_lines=alternatives", "data.caption_lines has no effect"),
        ("data.source=[{path: photos, caption: a photo}]", "caption, a photo, has no effect"),
        ("data.key=name", "data.key has no effect"),
        ("data.image=target", "data.image has no effect"),
        ("data.encoding=gbk", "data.encoding has no effect"),
        ("data.tags.shuffle=true", None),
        ("data.tags.columns=[txt]", None),
    ],
)
def test_a_setting_that_changes_nothing_is_named(setting, said):
    write(["a.png", "b.png"], {"a.txt": "wall, sky", "b.txt": "wall"})
    assert [said in warning for warning in indexed(setting).warnings] == ([True] if said else [])
