import pytest

from spotfit.errors import SpotfitError
from spotfit.inputs.remarks import Remarks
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


def test_nothing_after_the_word_end_is_ignored_unless_a_stored_run_began_so():
    remarks = Remarks()
    parse_filter("end > 1 end").check_is_whole(False, remarks)
    slip = parse_filter("score > 1 end rating = 'g'")
    with pytest.raises(SpotfitError, match="has the word end before rating = 'g'"):
        slip.check_is_whole(False, remarks)
    slip.check_is_whole(True, remarks)
    assert len(remarks.sentences("change")) == 1
    assert slip.keeps({"score": 2, "rating": "e"}.get)
