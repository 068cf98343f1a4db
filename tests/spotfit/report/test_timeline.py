import pytest

from spotfit.report.timeline import Start, Timeline
from spotfit.runfolder.manifests import Manifest
from spotfit.runfolder.records import Status

# Two starts of four steps, in which each step's loss is its number.
STEPS = [{"step": step, "loss": step, "time": step + 100 * (step > 4)} for step in range(1, 9)]


def between(found=None, train_losses=None, **records):
    snapshots = {
        step: Manifest(step=step, files={}, details={"train_loss": loss}) for step, loss in (train_losses or {}).items()
    }
    records = {"model_step": None, "previewed": (), "keeps_snapshots": True, "refitted": ()} | records
    timeline = Timeline([Start(1, 0, None), Start(2, 100, found)], STEPS, snapshots, **records)
    [stretch] = [each for each in timeline.stretches() if each.is_between_starts]
    assert stretch.seconds == 96
    return stretch


@pytest.mark.parametrize(
    ("state", "reason", "kind", "text"),
    [
        ("finished", None, "pause", "Finished at step 4"),
        ("interrupted", "SIGINT", "pause", "Stopped by Ctrl-C after step 4"),
        ("interrupted", "`down` asked it to stop", "pause", "Stopped by `down` after step 4"),
        ("interrupted", "compute.budget_usd", "pause", "Stopped by compute.budget_usd after step 4"),
        ("failed", "No disk.\nFree some.", "pause", "Failed after step 4: No disk"),
        ("interrupted", "a spot eviction", "lost", "Evicted or stopped after step 4: a spot eviction"),
        ("interrupted", "SIGTERM", "lost", "Evicted or stopped after step 4: SIGTERM"),
        ("running", None, "lost", "Evicted or stopped after step 4"),
    ],
)
def test_only_a_forced_end_counts_as_a_restart_and_as_lost_time(state, reason, kind, text):
    stretch = between(Status(state=state, step=4, reason=reason))
    assert (stretch.kind, stretch.text, stretch.is_restart) == (kind, text, kind == "lost")


@pytest.mark.parametrize(
    ("records", "text"),
    [
        ({"train_losses": {2: 1.5, 4: 3.5, 6: 5.5}}, "Evicted"),
        ({"train_losses": {2: 1.5, 4: 3.5, 6: 4.5}}, "Saved its model"),
        ({"train_losses": {4: 2.5, 8: 4.5}}, "Saved its model"),
        ({"train_losses": {3: 2, 6: 5}}, "Evicted"),
        ({"train_losses": {4: 2.5}}, "Evicted"),
        ({"train_losses": {4: 2.5}, "model_step": 4}, "Saved its model"),
        ({"keeps_snapshots": False, "previewed": {4}}, "Saved its model"),
        ({"keeps_snapshots": False}, "Ended after step 4, for a reason that was not recorded"),
        ({"refitted": {1}}, "Restarted to use less memory"),
    ],
)
def test_the_first_releases_records_tell_a_finish_from_an_eviction(records, text):
    stretch = between(**records)
    assert stretch.text.startswith(text)
    assert (stretch.kind == "lost") == (text == "Evicted")
