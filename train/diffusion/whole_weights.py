"""Loads a part of a pipeline, and makes sure that all its weights came from its files."""

from pathlib import Path
from typing import Any

from spotfit.console import counted, log
from spotfit.errors import SpotfitError, first_few


def load_whole(kind: Any, folder: Path, used: str = "", may_hold_more: bool = False, **options: Any) -> Any:
    """A diffusers or transformers model. Both libraries would leave missing weights random, and only log that.

    Only the weights whose names start with `used` must be there. Files that `may_hold_more` are those of a larger
    model, such as an encoder with its head.
    """
    model, found = kind.from_pretrained(folder, use_safetensors=True, output_loading_info=True, **options)
    missing = [name for name in found["missing_keys"] if name.startswith(used) and "num_batches_tracked" not in name]
    if missing:
        raise SpotfitError(
            f"model: its {folder.name} lacks {counted(len(missing), 'weight')} that its config asks for: "
            f"{first_few(sorted(missing), 3)}.\n"
            "Download it again. For a single file, set `base` to the pipeline that it was made from."
        )
    if not may_hold_more and (unused := sorted(found["unexpected_keys"])):
        log.warning(
            "model: leaving out %s of its %s that its config has no place for: %s.",
            counted(len(unused), "weight"),
            folder.name,
            first_few(unused, 3),
        )
    return model
