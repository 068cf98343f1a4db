"""Ties a process to the one that started it. Stdin is a pipe that only the starter holds open."""

import os
import threading
from collections.abc import Callable


def on_starter_death(action: Callable[[], object]) -> None:
    def watch() -> None:
        while os.read(0, 1024):
            pass
        action()

    threading.Thread(target=watch, daemon=True).start()
