"""Tells the faults that another start can outlive from those that would only repeat."""

import traceback

import torch

from spotfit.errors import explain_os_error
from spotfit.specs.fit_policy import nothing_fits
from train.gpu.gpu_errors import (
    defect_in,
    is_lost_gpu,
    is_lost_peer,
    is_out_of_memory,
    is_surely_out_of_memory,
    reason_for,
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
    said = f"{type(error).__name__}: {error}"
    # cuBLAS and cuDNN say only that they failed, whether an earlier kernel has crashed or the GPU is gone.
    text = f"{_lasting_fault()}\n{said}" if isinstance(error, RuntimeError) else ""
    if is_lost_gpu(text) or is_lost_peer(text):
        return Outcome(state="interrupted", reason=reason_for(text), is_secondary=is_lost_peer(text))
    traceback.print_exception(error)
    return Outcome(state="failed", reason=reason_for(text) if defect_in(text) else said)


def _lasting_fault() -> str:
    """The error that the GPU now answers every call with, if any. Asking waits for nothing."""
    try:
        if torch.cuda.is_initialized():
            torch.cuda.current_stream().query()
    except RuntimeError as error:
        return str(error)
    return ""
