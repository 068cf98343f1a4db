"""Decides what is saved at a step: a snapshot with its scores and previews, a checkpoint, or the final model."""

from spotfit.console import log
from spotfit.errors import SpotfitError
from spotfit.runfolder.stored_previews import has_first_previews
from train.engine.checkpoint_writer import CheckpointWriter
from train.engine.compiled_code import CompiledCode
from train.engine.monitor import Monitor
from train.engine.snapshots import Snapshots
from train.engine.stepper import Stepper
from train.session import Progress, Session


class Saver:
    """Scores, previews and saves when each is due. All processes score; the first saves alone, unless sharded."""

    def __init__(
        self,
        session: Session,
        stepper: Stepper,
        progress: Progress,
        monitor: Monitor | None,
        compiled_code: CompiledCode | None = None,
    ) -> None:
        self.stepper, self.monitor, self.progress, self.compiled_code = stepper, monitor, progress, compiled_code
        self.has_previews = session.recipe.preview.steps > 0
        self.snapshots = Snapshots(session, stepper)
        self.writer = CheckpointWriter(session, stepper) if stepper.ranks.is_first or stepper.is_sharded else None
        self.scores: dict[str, float] | None = None
        """Those of the latest step, if it was scored."""
        self.has_tried_out = False

    def preview_if_new(self) -> None:
        """Previews the model before a run's first step, unless an earlier start has. Every process must ask."""
        if self.progress.step or not self.writer or not (self.has_previews and self.stepper.task.previews_untrained):
            return
        ranks = self.stepper.ranks
        are_stored = ranks.is_first and has_first_previews(self.writer.run.store)
        if ranks.most(are_stored) if self.stepper.is_sharded else are_stored:
            return
        if ranks.is_first:
            log.info("Drawing the previews of step 0, before any training.")
        previews = self.snapshots.first_previews()
        if self.monitor:
            self.monitor.show(previews)
            self.writer.first_previews(previews)

    def score_if_due(self, is_last: bool) -> dict[str, float]:
        """The validation scores for this step's metrics. Most steps have none."""
        is_due = is_last or self.snapshots.is_due(self.progress.step)
        self.scores = self.snapshots.scores(self.progress) if is_due else None
        return {name: score for name, score in (self.scores or {}).items() if name != "train_loss"}

    def save_if_due(self, has_trained: bool) -> None:
        """`has_trained` says whether this step changed the weights, so that the optimizer has its state."""
        if self.compiled_code:
            self.compiled_code.save_if_new()
        if not self.writer:
            return
        if has_trained and not self.has_tried_out:  # what cannot fit shows now, and not hours in
            self.snapshots.try_out()
            self.writer.try_out()
            self.has_tried_out = True
        if self.snapshots.is_due(self.progress.step):
            self._snapshot(is_final=False)
            self.progress.recent_loss = (0.0, 0)
        if self.writer.is_due(self.progress.step):
            self.writer.checkpoint(self.progress)

    def _snapshot(self, is_final: bool) -> None:
        scores = self.snapshots.scores(self.progress) if self.scores is None else self.scores
        if self.writer:
            previews = self.snapshots.previews()
            if self.monitor:
                self.monitor.show(previews)
            self.writer.snapshot(self.progress, previews, scores, is_final=is_final)

    def save_now(self, with_model: bool = False) -> None:
        """Writes a checkpoint, and waits until every save is stored."""
        if self.writer:
            self.writer.checkpoint(self.progress)
        if with_model and not self.stepper.non_finite_steps:
            self._snapshot(is_final=True)
        if self.writer:
            self.writer.finish()
        if self.compiled_code:
            self.compiled_code.finish()

    def finish(self) -> None:
        if self.stepper.non_finite_steps:
            raise SpotfitError("The run ended on a loss that is not finite.\nStart a new one with a lower train.lr.")
        self.save_now(with_model=True)  # the checkpoint is kept, so that the run can be trained for longer
