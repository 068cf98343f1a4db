import math

import pytest

from spotfit.runfolder.folder import RunFolder
from spotfit.runfolder.snapshot_choice import chosen_snapshot
from tests.support.pages import Page, stored_run


@pytest.mark.parametrize(
    ("held_out", "best"),
    [([3, 1, 2], 2), ([1, 1, 2], 2), ([math.nan, 2, 3], 2), ([None, None, None], 3)],
)
def test_best_goes_by_the_held_out_loss_alone_and_says_when_there_is_none(held_out, best, caplog):
    scores = {
        step: {"train_loss": step} | ({"eval_loss": loss} if loss else {}) for step, loss in enumerate(held_out, 1)
    }
    assert chosen_snapshot(RunFolder(str(stored_run("run", scores))), "best")[1].step == best
    for said in ("cannot choose well", "spotfit report", "data.holdout"):
        assert (said in caplog.text) == (not any(held_out))


def test_with_nothing_held_out_a_damaged_early_snapshot_does_not_matter():
    run = stored_run("run", {1: {}, 2: {}})
    (run / "snapshots/step-00000001/manifest.json").write_text("")
    assert chosen_snapshot(RunFolder(str(run)), "best")[1].step == 2


def test_a_copy_that_lacks_the_best_snapshot_says_so_and_marks_no_other(caplog):
    run = stored_run("run", {2: {"eval_loss": 2}}, "data.validation=shards")
    (run / "metrics.jsonl").write_text('{"step": 1, "eval_loss": 1}\n{"step": 2, "eval_loss": 2}\n')
    assert chosen_snapshot(RunFolder(str(run)), "best")[1].step == 2
    assert "Step 1 scored better than 2" in caplog.text
    assert "--step best" not in Page.of(run).text
