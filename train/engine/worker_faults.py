"""Tells the faults that another start can outlive from those that would only repeat."""

import traceback

from spotfit.errors import explain_os_error
from spotfit.specs.fit_policy import nothing_fits
from train.gpu.gpu_errors import is_lost_device, is_out_of_memory
from train.session import Outcome, Session


def outcome_of(error: Exception, session: Session) -> Outcome:
    """How a worker ends on an error that is not Spotfit's own."""
    if is_out_of_memory(error):
        advice = nothing_fits(session.recipe, session.model, "outside a micro-batch")
        return Outcome(state="failed", reason=str(advice))
    if is_lost_device(error):
        cause = str(error).strip().split("\n")[0]
        reason = f"A GPU or another process was lost ({cause}).\nRun the same command again to resume."
        return Outcome(state="interrupted", reason=reason, is_secondary=True)
    if isinstance(error, OSError):
        return Outcome(state="failed", reason=explain_os_error(error))
    traceback.print_exc()
    return Outcome(state="failed", reason=f"{type(error).__name__}: {error}")
