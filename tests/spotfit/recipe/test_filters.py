import pytest

from spotfit.recipe.filters import parse_filter


@pytest.mark.parametrize(
    ("text", "keeps"),
    [
        ("score >= 10 and rating != 'e'", True),
        ("score > 9.5 AND NOT (rating in ('q', 's') or flag)", False),
        ("score < 9", False),
        ("gone > 1 or not gone > 1", False),
        ("gone is null and title contains 'CAT'", True),
        ("`file size` = 1e3", True),
    ],
)
def test_filters(text, keeps):
    row = {"score": "10", "rating": "s", "flag": "false", "title": "a cat", "file size": "1,000.0"}
    assert parse_filter(text).keeps(row.get) is keeps


@pytest.mark.parametrize(
    "text", ["__import__('os').system('id')", "read_text('secret') = 'x'", "a = 1; DROP TABLE rows", "(" * 500 + "a"]
)
def test_a_filter_cannot_call_anything(text):
    with pytest.raises(ValueError, match=r"Write it like|nested"):
        parse_filter(text)
