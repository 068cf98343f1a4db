"""A sample's caption, from its fields and the recipe."""

import json

import pytest

from spotfit.errors import BadSample
from spotfit.inputs.remarks import Remarks
from spotfit.inputs.shards import Shard
from spotfit.inputs.text_encodings import TextDecoder
from spotfit.recipe.schema import Data, Tags
from spotfit.storage.files import File
from train.data.pictures.caption_marks import caption_for_epoch, tags_in
from train.data.pictures.caption_remarks import ShardAccount
from train.data.pictures.caption_rules import CaptionRules
from train.data.pictures.captions import Captioner
from train.data.pictures.field_survey import FieldSurvey
from train.data.pictures.picture_records import Record

SHUFFLED = Tags(shuffle=True)
THINNED = Tags(dropout=1)


def captions(*samples, remarks=None, as_first_read=False, **settings):
    """Each sample's caption, or the reason why it has none. A sample is its caption file's text, or its JSON."""
    data, remarks = Data(source="x", **settings), remarks or Remarks()
    records = [
        Record("key", json=json.dumps(each).encode()) if isinstance(each, dict) else Record("key", caption=each)
        for each in samples
    ]
    rules, shard = CaptionRules(data), Shard(File("a.tar", "a.tar", 0, ""), 0, as_first_read=as_first_read)
    account = ShardAccount(rules, shard, data.source[0], None, remarks)
    captioner = Captioner(FieldSurvey(rules, None, records, TextDecoder(None, remarks)), account)

    def caption_or_reason(record):
        try:
            return captioner.caption(record)
        except BadSample as reason:
            return f"<{reason}>"

    return list(map(caption_or_reason, records))


def caption(sample, **settings):
    return captions(sample, **settings)[0]


def drawn(sample, tags=Tags(), **settings):  # noqa: B008
    marked = caption(sample, tags=tags, **settings)
    return {caption_for_epoch(marked, tags, seed) for seed in range(60)}


def test_a_template_only_looks_fields_up():
    assert caption({"title": "{secret} $HOME"}, caption="{{{title}}} {title.__class__} {title!r}") == "{{secret} $HOME}"


@pytest.mark.parametrize(
    ("template", "wanted"),
    [
        ("{empty}, {x}, {none}, {y}", "x, y"),
        ("{x}, {commas}, {y}, {commas}", "x, y"),
        ("a photo of {empty}, {y}", "a photo of, y"),
        ("{x}, {empty}.", "x."),
        ("{x}, {empty}. {y}", "x. y"),
        ("{empty}. {y}", "y"),
        ("{x}. {empty}. {y}", "x. y"),
        ("{x}. {empty}, {y}", "x. y"),
        ("{x}; {empty}; {y}", "x; y"),
        ("{x} | {empty}", "x"),
        ("{x} ({empty}), {y}", "x, y"),
        ("{x} ({empty}, {y})", "x (y)"),
        ("{x} ({y}, {empty})", "x (y)"),
        ("{x} {empty} {none} {y}", "x y"),
        ("{x},{empty},{y}", "x,y"),
        ("{ends}, {y}", "x, y"),
        ("{x} ||| {empty} ||| {y}", "x, y"),
    ],
)
def test_an_empty_field_leaves_no_stray_comma(template, wanted):
    sample = {"empty": "", "x": "x", "none": None, "y": "y", "commas": " , ", "ends": "x, "}
    assert caption(sample, caption=template) == wanted


@pytest.mark.parametrize(
    ("template", "wanted"), [("{tags}, {t}", "sks, T"), ("{t}, {tags}.", "sks, T."), ("{tags}", "sks")]
)
def test_dropped_tags_leave_no_stray_comma(template, wanted):
    assert drawn({"t": "T", "tags": "a, b"}, THINNED, caption=template, trigger="sks") == {wanted}


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        (None, "s_ks"),
        ("a cat", "s_ks, a cat"),
        ("s_ks cat", "s_ks cat"),
        ("s_kse", "s_ks, s_kse"),
        ("a [trigger] cat, [TRIGGER]", "a s_ks cat, s_ks"),
        ("s_ks ||| a, b|||c", "s_ks, a, b, c"),
        ("||| a |||", "s_ks, a"),
    ],
)
def test_the_trigger_goes_first_once_or_in_its_place(text, wanted):
    assert caption(text, trigger="s_ks") == wanted


def test_a_placeholder_with_no_trigger_is_left_out_with_a_warning():
    remarks = Remarks()
    assert captions("[trigger], a cat", "a [trigger] dog", remarks=remarks) == ["a cat", "a dog"]
    assert "data.trigger is not set (2 captions" in remarks.sentences()[0]


def test_tags_are_shuffled_and_dropped_by_seed_behind_those_that_stay():
    tags = Tags(shuffle=True, dropout=0.25, keep_first=1)
    marked = caption({"title": "T", "tags": "a_a1 b c d e"}, caption="{title}, {tags}", tags=tags, trigger="sks")
    lists = [caption_for_epoch(marked, tags, seed).split(", ") for seed in range(400)]
    assert lists == [caption_for_epoch(marked, tags, seed).split(", ") for seed in range(400)]
    assert all(each[:3] == ["sks", "T", "a a1"] and set(each[3:]) <= set("bcde") for each in lists)
    assert sum(len(each) - 3 for each in lists) / 1600 == pytest.approx(0.75, abs=0.04)
    assert len({tuple(each) for each in lists if len(each) == 7}) > 20


@pytest.mark.parametrize(
    ("text", "tags", "wanted"),
    [
        ("h, i ||| a, b", SHUFFLED, {"sks, h, i, a, b", "sks, h, i, b, a"}),
        ("sks ||| a, b ||| t, u", SHUFFLED, {"sks, a, b, t, u", "sks, b, a, t, u"}),
        ("h ||| a, b ||| t", THINNED, {"sks, h, t"}),
        ("a, [trigger] cat, b", SHUFFLED, {"a, sks cat, b", "b, sks cat, a"}),
        ("a, [trigger] cat, b", THINNED, {"sks cat"}),
        ("long_hair hat", SHUFFLED, {"sks, long_hair, hat", "sks, hat, long_hair"}),
        ("a photo of my_dog", SHUFFLED, {"sks, a photo of my_dog"}),
        ("a dog; it runs", SHUFFLED, {"sks, a dog; it runs"}),
    ],
)
def test_what_stays_when_a_caption_file_is_shuffled(text, tags, wanted):
    assert drawn(text, tags, trigger="sks") == wanted


@pytest.mark.parametrize(
    ("cells", "wanted"),
    [
        (["long_hair hat", "solo smile"], ["long hair, hat", "solo, smile"]),
        (["long hair, hat", "red_hat day"], ["long hair, hat", "red hat day"]),
        (["long_hair hello,_world", "a_b1 c"], ["long hair, hello, world", "a b1, c"]),
        (["red_hat ;d", "blue_sky steins;gate"], ["red hat, ;d", "blue sky, steins;gate"]),
        (["red_hat on blue_sky"], ["red hat, on, blue sky"]),
        (["red hat; sky", "blue sky"], ["red hat, sky", "blue sky"]),
        (["red hat|sky", "h ||| a|b"], ["red hat, sky", "h, a, b"]),
        ([["red_hat day"], ["a", "b"], "['c', 'd e']"], ["red hat day", "a, b", "c, d e"]),
    ],
)
def test_a_columns_separator_is_decided_once(cells, wanted):
    assert captions(*({"tags": cell} for cell in cells), caption="{tags}") == wanted


def test_a_triggers_underscore_does_not_make_words_tags():
    texts = ["ohwx_man standing outdoors", "ohwx_man wearing red hat"]
    assert [tags_in(each)[1:-1] for each in captions(*texts, tags=SHUFFLED)] == [[text] for text in texts]


@pytest.mark.parametrize(
    ("sample", "settings", "wanted"),
    [
        ({"caption": ["one", "", "two"]}, {}, {"sks, one", "sks, two"}),
        ({"text": '["one", "two"]'}, {}, {"sks, one", "sks, two"}),
        ({"sentences": [{"raw": "a cat"}, {"raw": "a pet"}]}, {}, {"sks, a cat", "sks, a pet"}),
        (
            {"captions": ["a", "b"], "tags": ["c", "d"]},
            {"caption": "{captions}, {tags}"},
            {"sks, a, c, d", "sks, b, c, d"},
        ),
        ({"tags": ["cat", "dog"]}, {}, {"sks, cat, dog"}),
        ({"texture": ["a", "b"], "alt_tags": ["c", "d"]}, {"caption": "{texture}, {alt_tags}"}, {"sks, a, b, c, d"}),
        ("one\r\n\r\ntwo\n", {}, {"sks, one two"}),
        ("one\r\n\r\n[trigger] two\n", {"caption_lines": "alternatives"}, {"sks, one", "sks two"}),
        ("a, b\nc", {"caption_lines": "alternatives", "tags": SHUFFLED}, {"sks, a, b", "sks, b, a", "sks, c"}),
    ],
)
def test_one_of_several_captions_is_drawn(sample, settings, wanted):
    assert drawn(sample, trigger="sks", **settings) == wanted


@pytest.mark.parametrize(
    ("sample", "template", "is_blocked"),
    [
        ("sky\nRed_Hat\nsea", None, True),
        ("sky red_hat sea", None, True),
        ("sky, (red hat:1.2), sea", None, True),
        ("sky, ((sea, red hat))", None, True),
        ("sky ||| red hat", None, True),
        ("sky; red hat.", None, True),
        ("woman holding logo outdoors", None, False),
        ({"tag_string": "solo logo outdoors"}, "{tag_string}", True),
        ("sky, big logo", None, False),
        ("big logo\nsky", None, False),
        ("a shirt with a logo", None, False),
        ({"caption": ["sky", "sea, logo"]}, None, True),
        ({"t": "a wall", "tag_string": "long_hair logo"}, "{t}. {tag_string}", True),
        ({"t": "a wall", "words": ["sky", "logo"]}, "{t} with {words}", True),
        ({"t": "a wall", "tags": "sky logo"}, "{t}", True),
        ({"t": "a wall", "note": "logo"}, "{t}", False),
    ],
)
def test_the_blocklist_covers_every_field(sample, template, is_blocked):
    assert (caption(sample, caption=template, blocklist=["red hat", "logo"]) == "<has a blocked tag>") is is_blocked


@pytest.mark.parametrize(
    ("sample", "settings", "wanted", "said"),
    [
        ("sky\nlogo", {"blocklist": ["logo"]}, "sky logo", "would leave out more"),
        ("sky, logo", {"blocklist": ["logo"]}, "<has a blocked tag>", None),
        ({"description": "a cat"}, {}, "<no caption>", "would take captions from description"),
        ("a [trigger]", {"trigger": "sks"}, "a sks", "[trigger]"),
        ("[trigger]", {}, "[trigger]", "[trigger]"),
        ("a ||| b", {}, "a, b", "|||"),
        (",", {}, ",", "empty field"),
        ({"a": "", "b": "x"}, {"caption": "{a}, {b}"}, "x", None),
        ("a cat, b", {"trigger": "sks"}, "sks, a cat, b", None),
    ],
)
def test_a_stored_run_keeps_its_samples_and_is_told_of_changes(sample, settings, wanted, said):
    remarks = Remarks()
    assert caption(sample, remarks=remarks, as_first_read=True, **settings) == wanted
    assert [said in sentence for sentence in remarks.sentences("change")] == ([True] if said else [])
