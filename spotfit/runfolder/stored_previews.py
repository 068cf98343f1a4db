"""The previews in a run's `samples/`. Those of step 0 are drawn before any training, and have no snapshot."""

import json

from spotfit.masking import masked_document
from spotfit.storage.store import Store

SAMPLES = "samples"


def _prefix(step: int) -> str:
    return f"step-{step:08}-"


def write_previews(store: Store, step: int, previews: dict[str, bytes]) -> None:
    """Stores a step's previews, which are named as in `0.png`. The first goes last, and so shows that all are there."""
    for name, content in reversed(previews.items()):
        store.write(f"{SAMPLES}/{_prefix(step)}{name}", _public(content) if name.endswith(".json") else content)


def _public(preview: bytes) -> bytes:
    """A text preview without secrets: its prompt is a setting."""
    return json.dumps(masked_document(json.loads(preview)), ensure_ascii=False, indent=1).encode()


def has_first_previews(store: Store) -> bool:
    """Whether all those of step 0 are stored."""
    return any(name.startswith(f"{_prefix(0)}0.") for name in store.names(SAMPLES))


def has_trained_previews(store: Store) -> bool:
    return any(not name.startswith(_prefix(0)) for name in store.names(SAMPLES))


def remove_first_previews(store: Store) -> None:
    for name in sorted(store.names(SAMPLES)):
        if name.startswith(_prefix(0)):
            store.remove(f"{SAMPLES}/{name}")
