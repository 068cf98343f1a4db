"""`train.warmup_steps` as a share of the run."""

import pytest

from spotfit.errors import SpotfitError
from tests.support import runs
from tests.support.texts import LANGUAGE, chats, column, jsonl


@pytest.mark.parametrize(
    ("written", "steps"),
    [("0.07", 7), ("7%", 7), ("2.5 %", 3), ("1e-4", 1), ("0", 0), ("0%", 0), ("1", 1), ("150", 150)],
)
def test_a_warmup_is_a_count_a_share_or_a_percentage(written, steps):
    assert runs.recipe(f"train.warmup_steps={written}").train.warmup_in(100) == steps


@pytest.mark.parametrize("written", ["1.5", "100%", "-1", "-0.1", "nan", "inf", "some", "0,03", ""])
def test_any_other_warmup_is_refused_with_both_forms(written):
    with pytest.raises(SpotfitError, match=r"train.warmup_steps must be a whole number of steps.* 0.03 or 3%\.$"):
        runs.recipe(f"train.warmup_steps={written}")


def test_a_share_is_of_the_estimated_length_and_outlasts_a_resume_and_a_longer_run():
    for name in ("a", "b"):
        jsonl(chats(4), f"{name}.jsonl")
    data = ("data.source=[a.jsonl, b.jsonl]", "data.window=1", "preview.tokens=0", "checkpoint.every_steps=1")
    settings = (*LANGUAGE, *data, "train.batch_size=2", "train.lr=0.003", "train.warmup_steps=75%")
    runs.train_until_evicted(1, *settings)
    runs.train(*settings)
    run = runs.train(*settings, "train.epochs=2")
    assert column(run, "lr") == pytest.approx([0.001, 0.002, *[0.003] * 6])
