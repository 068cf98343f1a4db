"""Messages to the user's `compute.webhook`."""

from __future__ import annotations

import json

from spotfit.remote.protocol import Ending, Secrets

from .ledger import Ledger
from .machine import Machine


class Webhook:
    """Announces a run's events, if the user has named an address for them."""

    def __init__(self, machine: Machine, ledger: Ledger) -> None:
        self.machine, self.ledger = machine, ledger
        self.secrets: Secrets | None = None
        """The address is among them. None until the boot has fetched them."""

    def warn_of_budget(self) -> None:
        """Announces that 80% of the budget is spent, once for each budget that the run is given."""
        budget, heartbeat = self.machine.config.budget_usd, self.ledger.heartbeat
        if budget and self.secrets and self.ledger.spend() >= 0.8 * budget and heartbeat.warned_at != budget:
            heartbeat.warned_at = budget
            self.announce("budget-80", f"has spent 80% of its budget of ${budget:g}")

    def announce_ending(self, ending: Ending) -> None:
        """Does so once, even if the supervisor starts again."""
        if self.secrets and not self.ledger.heartbeat.is_announced:
            because = f": {ending.reason}" if ending.reason else ""
            self.announce(ending.cause, f"is {ending.state}{because}")
            self.ledger.heartbeat.is_announced = True
            self.ledger.save()

    def announce(self, event: str, text: str) -> None:
        """`text` goes on from the run's name, as in "is finished"."""
        if not self.secrets or not self.secrets.webhook:
            return
        url, name = self.secrets.webhook, self.machine.config.name

        def post_to_webhook() -> None:
            spend = round(self.ledger.spend(), 2)
            message = f"Spotfit: {name} {text} (about ${spend:.2f} spent)."
            # Slack reads `text`, and Discord `content`.
            body = {"event": event, "run": name, "spend": spend, "text": message, "content": message}
            headers = {"Content-Type": "application/json", "User-Agent": "spotfit"}
            self.machine.fetch("POST", url, headers, json.dumps(body).encode(), wait=10)

        self.machine.attempt(post_to_webhook, 15)
