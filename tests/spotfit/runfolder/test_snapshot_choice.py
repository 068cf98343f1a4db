import math

import pytest

from spotfit.runfolder.folder import RunFolder
from spotfit.runfolder.snapshot_choice import chosen_snapshot
from tests.support.pages import stored_run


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
