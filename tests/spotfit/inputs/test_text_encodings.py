import codecs
import random

import pytest
from pydantic import ValidationError

from spotfit.errors import BadSample
from spotfit.inputs.remarks import Remarks
from spotfit.inputs.text_encodings import BYTES_REPLACED, TextDecoder, one_line, read_settings_text
from spotfit.recipe.editor import set_in_file
from spotfit.recipe.schema import Data

PIECES = ["a", "red wall", " ", ", ", "\n", "é", "猫", "🐱", "\x1b[31m", "\x07", "★", "^_^", "°", "½", "…", "\u200d"]


def read(content, stated=None):
    decoder = TextDecoder(Data(source="a", encoding=stated).encoding, Remarks())
    return decoder.text(content, "a.txt"), decoder.remarks.sentences()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("stated", [None, "gbk", "cp1251"])
def test_unicode_is_read_as_such_with_no_warning(encoding, stated):
    draw = random.Random(0)
    decoder = TextDecoder(stated, Remarks())
    pieces = [piece for piece in PIECES if not stated or piece.isprintable()]
    texts = ["".join(draw.choices(pieces, k=draw.randint(0, 6))) for _ in range(100)]
    assert [decoder.text(text.encode(encoding), "a.txt") for text in texts] == texts
    assert not decoder.remarks.sentences()


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("très mauvais", "cp1252"),
        ("it’s Zürich", "cp1252"),
        ("一个女人坐在红色的墙前面看书", "gb18030"),
        ("窓の外を見ている猫", "cp932"),
        ("창밖을 보는 고양이 사진", "cp949"),
        ("Zürich", "cp1252"),
        ("25 °C, 5 € only", "cp1252"),
        ("红色的墙", "gb18030"),
    ],
)
def test_a_guess_is_warned_of_with_an_example(text, encoding):
    found, (warning,) = read(text.encode(encoding))
    assert found == text
    assert all(part in warning for part in (encoding, f'"{text}" in a.txt', "data.encoding"))


@pytest.mark.parametrize(
    ("text", "stated"),
    [
        ("红色的墙", "GBK"),
        ("一只猫", "cp936"),
        ("кошка", "windows-1251"),
        ("żółta łódź", "latin2"),
        ("cat", "UTF-16LE"),
    ],
)
def test_the_stated_encoding_settles_it(text, stated):
    assert read(text.encode(stated), stated) == (text, [])


@pytest.mark.parametrize("stated", ["klingon", "base64", "rot13", "unicode_escape", "a\0"])
def test_the_stated_encoding_must_be_one_of_text(stated):
    with pytest.raises(ValidationError, match="must name a text encoding"):
        Data(source="a", encoding=stated)


def test_bytes_that_do_not_fit_cost_the_sample_but_in_a_run_that_began_with_it():
    with pytest.raises(BadSample, match=r"data\.encoding"):
        read(b"caf\xe9", "gbk")
    decoder = TextDecoder("gbk", Remarks(), as_first_read=True)
    assert decoder.text(b"caf\xe9", "a.txt") == "caf\ufffd"
    assert decoder.remarks.examples(BYTES_REPLACED) == ["a.txt"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_marked_text_that_is_cut_within_a_character_is_not_taken_for_a_code_page(encoding):
    with pytest.raises(BadSample, match="damaged"):
        read("café".encode(encoding)[:-1])


def test_control_characters_are_removed_with_a_remark():
    remarks = Remarks()
    assert one_line("\ufeffa\r\n wall", remarks, "a") == one_line("\x1b[31ma wall\ud83d", remarks, "b") == "a wall"
    assert "(1 caption: b)" in remarks.sentences()[0]


@pytest.mark.parametrize(
    ("mark", "encoding"),
    [(codecs.BOM_UTF8, "utf-8"), (codecs.BOM_UTF16_BE, "utf-16-be"), (b"", "utf-16-le"), (b"", "cp1252")],
)
def test_a_recipe_is_written_back_as_it_was_saved(mark, encoding, tmp_path, caplog):
    path = tmp_path / "a.yaml"
    path.write_bytes(mark + "train:\n  steps: 1  # café\n".encode(encoding))
    set_in_file(path, {"train.steps": 2})
    assert path.read_bytes() == mark + "train:\n  steps: 2  # café\n".encode(encoding)
    assert read_settings_text(path) == "train:\n  steps: 2  # café\n"
    assert ("which is a guess" in caplog.text) == (encoding == "cp1252")
