import pytest

from spotfit.errors import SpotfitError
from spotfit.inputs.text_encodings import BYTES_REPLACED
from train.data.formats import table_file
from train.data.formats.table_file import TableFile


@pytest.fixture
def opened(tmp_path, monkeypatch):
    monkeypatch.setattr(table_file, "SAMPLE_SIZE", 256)

    def open_table(content, *arguments):
        (tmp_path / "table").write_bytes(content)
        return TableFile(tmp_path / "table", "a.csv", *arguments)

    return open_table


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "gb18030"])
@pytest.mark.parametrize("shift", range(4))
def test_a_character_at_the_end_of_the_sample_does_not_hide_the_encoding(opened, encoding, shift):
    text = "a" * shift + "一个女孩,站在海边🐱\n" * 40
    assert "".join(opened(text.encode(encoding)).lines()) == text


@pytest.mark.parametrize(("encoding", "stated"), [("cp1252", None), ("cp1251", "cp1251"), ("utf-8", "cp1251")])
def test_text_that_is_plain_at_first_is_judged_by_the_rest(opened, encoding, stated):
    file = opened(("a,b\n" * 100 + "it’s 25°\n").encode(encoding), stated)
    assert list(file.lines())[-1] == "it’s 25°\n"
    assert len(file.remarks.sentences()) == (0 if stated else 1)


def test_a_change_of_encoding_is_refused_by_its_line_but_in_a_run_that_began_with_it(opened):
    content = "café\n".encode() * 100 + "café\n".encode("cp1252")
    with pytest.raises(SpotfitError, match=r"a\.csv, line 101: this is not utf_8 text.\n.*data\.encoding"):
        list(opened(content).lines())
    file = opened(content, None, True)
    assert list(file.lines()) == ["café\n"] * 100 + ["caf\ufffd\n"]
    assert file.remarks.count(BYTES_REPLACED) == 1
