"""Tells the faults that another start can outlive from those that would only repeat."""

import traceback

import torch

from spotfit.errors import explain_os_error
from spotfit.specs.fit_policy import nothing_fits
from train.gpu.gpu_errors import (
    defect_in,
    first_line,
    is_lost_gpu,
    is_lost_peer,
    is_out_of_memory,
    is_surely_out_of_memory,
)
from train.session import Outcome, Session


def outcome_of(error: Exception, session: Session) -> Outcome:
    """How a worker ends on an error that is not Spotfit's own."""
    if is_out_of_memory(error):
        if not is_surely_out_of_memory(error):
            traceback.print_exception(error)
        advice = nothing_fits(session.recipe, session.model, "outside a micro-batch")
        return Outcome(state="failed", reason=str(advice))
    if isinstance(error, OSError):
        return Outcome(state="failed", reason=explain_os_error(error))
    # cuBLAS and cuDNN say only that they failed, whether an earlier kernel has crashed or the GPU is gone.
    words = [_lasting_fault(), f"{type(error).__name__}: {error}" if isinstance(error, RuntimeError) else ""]
    text = "\n".join(words)
    if is_lost_gpu(text) or is_lost_peer(text):
        reason = f"A GPU or another process was lost ({first_line(text)}).\nRun the same command again to resume."
        return Outcome(state="interrupted", reason=reason, is_secondary=is_lost_peer(text))
    traceback.print_exception(error)
    if defect := defect_in(text):
        return Outcome(state="failed", reason=f"{defect.cause} ({first_line(text)}).\n{defect.fix}")
    return Outcome(state="failed", reason=f"{type(error).__name__}: {error}")


def _lasting_fault() -> str:
    """The error that the GPU now answers every call with, if any. Asking waits for nothing."""
    try:
        if torch.cuda.is_initialized():
            torch.cuda.current_stream().query()
    except RuntimeError as error:
        return str(error)
    return ""
