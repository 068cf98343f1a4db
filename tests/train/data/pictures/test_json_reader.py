import pytest

from spotfit.inputs import text_encodings
from tests.support.indexed_pictures import indexed, write

LEGACY = '{"caption": "un café près de la fenêtre", "tags": "hat, sky"}'.encode("cp1252")


def test_a_json_is_decoded_once_for_the_survey_and_all_its_rows(monkeypatch):
    detected, detect = [], text_encodings.detect_encoding
    monkeypatch.setattr(text_encodings, "detect_encoding", lambda *given: detected.append(given[0]) or detect(*given))
    write(["a.png"], {"a.json": LEGACY, "metadata.csv": "file_name,text\na.png,one\na.png,two\n"})
    found = indexed('data.caption="{text}, {tags}"')
    assert found.captions == {"a": "one, hat, sky|two, hat, sky"}
    assert detected.count(LEGACY) == 1
    assert "(1 file: " in found.said("which is a guess")[0]


@pytest.mark.parametrize(("others", "warnings"), [({}, 1), ({"a.txt": "a wall"}, 0)])
def test_a_guess_is_told_only_of_a_json_that_is_used(others, warnings):
    write(["a.png"], {"a.json": LEGACY, **others})
    assert len(indexed().said("which is a guess")) == warnings
