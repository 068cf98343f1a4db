from pathlib import Path

import pytest

from spotfit.errors import SpotfitError
from tests.support import runs
from tests.support.texts import CLASSIFIER, jsonl

COMPOSED, DECOMPOSED = "Caf\u00e9", "Cafe\u0301"
JIGSAW = "id,comment_text,toxic,obscene,threat\n0,a,1,1,0\n1,b,0,0,0\n1,c,0,1,0\n0,d,-1,-1,-1\n"


def read(*settings, **options):
    """The findings, and each row's labels joined by `+`."""
    found = runs.inspected(*CLASSIFIER, *settings, **options)
    return found, ["+".join(row["labels"]) for row in runs.lines("seen/samples.jsonl")]


def with_cells(cells, *settings, **options):
    jsonl({"text": "x", "labels": cell} for cell in cells)
    return read(*settings, **options)


def in_table(content, *settings, **options):
    Path("a.csv").write_text(content)
    return read("data.source=a.csv", *settings, **options)


@pytest.mark.parametrize(
    "write",
    [
        list,
        lambda flags: list(map(float, flags)),
        lambda flags: list(map(bool, flags)),
        lambda flags: str(list(map(bool, flags))),
        lambda flags: f"[{' '.join(f'{flag}.' for flag in flags)}]",
        lambda flags: ",".join(map(str, flags)),
    ],
)
def test_multi_hot_labels_are_classes_by_place(write):
    found, labels = with_cells(map(write, [[1, 0, 0, 0], [0, 1, 1, 0], [0, 0, 0, 0], [1, 0, 1, 0]]))
    assert labels == ["0", "1+2", "", "0+2"]
    assert found.text.labels == {"0": 2, "1": 1, "2": 2, "3": 0}
    (warning,) = found.warnings
    assert "multi-hot flags, for 4 classes" in warning


@pytest.mark.parametrize(
    ("cells", "settings", "labels", "said"),
    [
        ([[1, 0, 1], [0, 1, 0]], ["data.labels=[z,y,x]"], ["x+z", "y"], None),
        ([[1, 0], [0, 1]], [], ["0", "1"], "multi-hot"),
        ([[0, 1], [0, 1]], ["data.labels=[no,maybe]"], ["maybe", "maybe"], None),
        ([[1, 1, 0], [0, 0, 1], [1, 0]], ["data.labels=[a,b,c]"], ["a+b", "c"], "not 3 flags"),
        ([{"a": 1, "b": 0}, {"a": False, "b": True}], [], ["a", "b"], None),
        # Lists of classes' numbers.
        ([[0, 1], [1], [0, 1], [0]], [], ["0+1", "1", "0+1", "0"], None),
        ([[0, 1], [1, 0], [3, 7]], [], ["0+1", "0+1", "3+7"], None),
        (["0,1", "1", "6,22"], ["data.multi_label=true"], ["0+1", "1", "22+6"], None),
        ([[0, 1], [0, 1]], [], ["0+1", "0+1"], "two classes 0 and 1"),
        ([["a", "a", "b"], ["b", "b", "b"]], [], ["a+b", "b"], "more than once"),
        # Spellings.
        ([COMPOSED, DECOMPOSED, "Tea"], [], [COMPOSED, COMPOSED, "Tea"], None),
        ([COMPOSED, "Tea"], [f"data.labels=[{DECOMPOSED},Tea]"], [COMPOSED, "Tea"], None),
        (["not spam", "Not  Spam"], [], ["not spam", "Not  Spam"], "case or spacing"),
        # Numbers.
        ([1, 5, 3.0, "4.0"], [], ["1", "5", "3", "4"], None),
        ([0, 1, -1], [], ["0", "1", "-1"], "unlabelled"),
        (["a", "b", float("nan")], [], ["a", "b", "nan"], "unlabelled"),
        ([1, -1], [], ["1", "-1"], None),
        ([0.5, 1.5], ["data.labels=['0.5','1.5']"], ["0.5", "1.5"], None),
        ([0.5, 1] * 10, [], ["0.5", "1"] * 10, "look like scores"),
        (range(12), [], list(map(str, range(12))), "one row each"),
    ],
)
def test_a_column_of_labels_is_judged_as_a_whole(cells, settings, labels, said):
    found, seen = with_cells(cells, *settings)
    assert seen == labels
    assert [said in warning for warning in found.warnings] == ([True] if said else [])


@pytest.mark.parametrize(
    ("settings", "labels", "said"),
    [
        ([], ["obscene+toxic", "", "obscene"], "taken for a class: toxic, obscene, threat"),
        (["data.labels=[threat,Toxic]"], ["Toxic", "", ""], "The column obscene is not used"),
    ],
)
def test_each_class_may_have_a_column(settings, labels, said):
    found, seen = in_table(JIGSAW, *settings)
    assert (seen, runs.reasons(found)) == (labels, {"line 5": "no label"})
    assert any(said in warning for warning in found.warnings)


def test_a_stray_cell_costs_its_row_and_not_its_class():
    found, _ = in_table("text,a,b,count\n" + "x,1, ,0\nx,0,1,2\n" * 25 + "x,?,1,0")
    assert (found.text.labels, list(runs.reasons(found))) == ({"a": 25, "b": 25}, ["line 52"])


@pytest.mark.parametrize(
    ("content", "settings", "said"),
    [
        ("text,label\na,0.00\nb,0.37\nc,1", [], "are scores, such as 0.37"),
        ("text;label\na;0,5\nb;3,25", [], "are scores, such as 0,5"),
        ('text,label\na,"[0.2, 0.8]"', [], "are scores"),
        ("sentence1,sentence2,score\na,b,3.8", [], "score holds scores"),
        ("text,tags\nBob lives here,B-PER O O", [], "token tags"),
        ('text,tags\nBob lives here,"[3, 0, 0]"\nIn Rome,"[0, 5]"\nHe is,"[0, 0]"', [], "token tags"),
        ('text,tags\nBob lives here,"[1, 0, 0]"\nHe is,"[0, 0]"', [], "token tags"),
        ("tokens,ner_tags\n['Bob'],[1]", [], "ner_tags seems to hold token tags"),
        ('text,labels\na,"[1, 0, 0]"', ["data.labels=[a,b]"], "3 classes, but data.labels lists 2"),
        ("text,label\na,b", ["data.text_pair=other"], "has no column other"),
    ],
)
def test_labels_that_are_no_classes_are_refused_with_the_cause(content, settings, said):
    with pytest.raises(SpotfitError, match=said):
        in_table(content, *settings)


@pytest.mark.parametrize(
    ("header", "settings", "text"),
    [
        ("Premise,Hypothesis,label,idx", [], "ab"),
        ("question1,question2,is_duplicate,qid1", [], "ab"),
        ("question,sentence,label,idx", [], "ab"),
        ("two,one,label,idx", ["data.text=one", "data.text_pair=two"], "ba"),
        ("review,title,label,idx", ["data.text_pair=title"], "ab"),
        ("sentence1,sentence2,label,idx", ["data.text=sentence2"], "b"),
        ("premise,hypothesis,label,text", [], "d"),
    ],
)
def test_a_pair_is_found_by_its_columns(header, settings, text):
    found, _ = in_table(f"{header}\na,b,0,d\na,b,1,d\n", *settings)
    assert runs.lines("seen/samples.jsonl")[0]["text"].removeprefix("<|start|>") == text
    assert len(found.warnings) == (len(text) == 1)


def test_pairs_are_held_out_by_both_texts():
    jsonl({"premise": "same", "hypothesis": str(number), "label": number % 2} for number in range(40))
    assert 5 < read("data.holdout=0.5")[0].text.held_out < 35


@pytest.mark.parametrize(
    ("content", "labels", "change"),
    [
        ('text,labels\na,"[1, 0, 0]"\nb,"[0, 0, 0]"', ["0+1", "0"], "a flag for each class"),
        ("text,label\na,0.5\nb,0.25", ["0.5", "0.25"], "A new run would be refused"),
        (f"text,label\na,{COMPOSED}\nb,{DECOMPOSED}", [COMPOSED, DECOMPOSED], "Unicode form"),
        ("question,sentence,label\n,a,0\nq,b,1", ["0", "1"], "a new run reads a pair"),
    ],
)
def test_a_run_of_the_first_release_keeps_its_labels_and_is_told(content, labels, change):
    found, seen = in_table(content, as_first_read=True)
    assert seen == labels
    assert any(change in warning for warning in found.warnings)


def test_a_run_of_the_first_release_may_list_its_labels_in_any_form():
    found, _ = with_cells([DECOMPOSED, "Tea"], f"data.labels=[{DECOMPOSED},Tea]", as_first_read=True)
    assert (found.usable, found.text.labels) == (2, {COMPOSED: 1, "Tea": 1})
