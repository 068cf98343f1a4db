"""The fit of a run as it trains: it shrinks when memory runs out, and grows back when memory has returned."""

from typing import Any

import torch

from spotfit.console import log
from spotfit.recipe.schema import Sharding
from spotfit.specs.fit_policy import Fit, Load, MemoryPlan, nothing_fits
from train.engine.ranks import Ranks
from train.gpu.device import Device
from train.session import Session

FIRST_PAUSE = 8  # steps
LONGER_PAUSE = 4  # times as long, after a larger fit has failed


class NeedsRefit(Exception):
    """One of several processes ran out of memory. They move in lockstep, so all must start again with this plan."""

    def __init__(self, plan: MemoryPlan) -> None:
        self.plan = plan


class FitKeeper:
    """Follows the fit policy in both directions.

    The micro-batch decides the order of additions. So growth goes by step numbers, never by the clock, and a checkpoint
    holds all of this state: on the same hardware, a resume makes the same changes at the same steps.
    """

    def __init__(self, session: Session, device: Device, ranks: Ranks, sharding: Sharding) -> None:
        self.session, self.device, self.ranks, self.sharding = session, device, ranks, sharding
        self.policy = session.fit_policy
        # One for each process. They differ only in a run that format 1 stored.
        self.fits = [session.refit.fit if session.refit else self.policy.first_fit()] * ranks.count
        self.pause, self.has_grown = FIRST_PAUSE, False
        self.next_look = session.progress.step + FIRST_PAUSE if session.refit else None
        """The step after which a larger fit is considered."""

    @property
    def fit(self) -> Fit:
        return self.fits[self.ranks.rank]

    def back_off(self, step: int, load: Load, trained_parameters: int) -> None:
        """Takes the next smaller fit, after that load has run out of memory."""
        recipe = self.session.recipe
        if not (smaller := self.policy.after(MemoryPlan(self.fit, self.sharding), load)):
            raise nothing_fits(recipe, self.session.model, f"even with {self.fit}", trained_parameters)
        if self.ranks.count > 1:
            raise NeedsRefit(smaller)
        log.warning("Out of memory at step %d. Trying %s; the global batch stays.", step, smaller.fit)
        self.fits = [smaller.fit]
        self._pause_from(step)

    def _pause_from(self, step: int) -> None:
        if self.has_grown:
            self.pause, self.has_grown = self.pause * LONGER_PAUSE, False
        self.next_look = step + self.pause

    def begin_step(self, step: int) -> None:
        if step == self.next_look and self.device.is_gpu:
            torch.cuda.reset_peak_memory_stats(self.device.place)

    def end_step(self, step: int, load: Load) -> None:
        """Takes the next larger fit, if it is time and there is room. Every process must call it."""
        if step != self.next_look:
            return
        if not (larger := self.policy.before(self.fit, self.session.recipe.data.max_length)):
            self.next_look = None
        elif self.ranks.all_agree(self._has_room(larger, load)):
            log.info("From step %d on, trying %s again.", step + 1, larger)
            self.fits, self.has_grown, self.next_look = [larger] * self.ranks.count, True, step + 1
        else:
            self.next_look = step + self.pause

    def _has_room(self, larger: Fit, load: Load) -> bool:
        """Whether the GPU could take twice what the last step added to it, had that step's micro-batch been full."""
        if self.ranks.count > 1 and not (self.device.is_gpu and larger.checkpointing == self.fit.checkpointing):
            return False  # it cannot be foreseen, and a failure would cost all of them a restart
        if not self.device.is_gpu:
            return True  # a failure costs only a part of a step
        place = self.device.place
        resting = torch.cuda.memory_allocated(place)
        free = torch.cuda.mem_get_info(place)[0] + torch.cuda.memory_reserved(place) - resting
        filled = (load.tokens or 0) / self.fit.tokens if self.fit.tokens else load.samples / self.fit.micro_batch
        return 2 * (torch.cuda.max_memory_allocated(place) - resting) < free * min(1, filled)

    def _depends_on(self) -> list[Any]:
        train, place = self.session.recipe.train, self.device.place
        name = torch.cuda.get_device_name(place) if self.device.is_gpu else "cpu"
        return [name, self.ranks.count, str(self.device.dtype), train.micro_batch, train.activation_checkpointing]

    def state(self) -> dict[str, Any]:
        growth = {"next_look": self.next_look, "pause": self.pause, "has_grown": self.has_grown}
        return {
            "fits": self.fits,
            "fits_found_for": self._depends_on(),
            "growth": growth,
            "attempt": self.session.attempt,
        }

    def load_state(self, state: dict[str, Any]) -> None:
        if state["fits_found_for"] != self._depends_on():
            return
        growth = state.get("growth", {"next_look": None, "pause": FIRST_PAUSE, "has_grown": False})
        self.pause, self.has_grown = growth["pause"], growth["has_grown"]
        if self.session.refit and state.get("attempt", 0) <= self.session.refit_attempt:  # memory ran out since
            self._pause_from(self.session.progress.step)
        else:
            self.fits, self.next_look = [Fit(*fit) for fit in state["fits"]], growth["next_look"]
