"""Builds a tiny pipeline once, to the same weights each time, and keeps it in the cache."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from spotfit.console import log
from spotfit.inputs.pipeline_files import INDEX
from spotfit.paths import cache_folder
from spotfit.storage.seals import sealed_folder


def tiny_folder(
    name: str, build_pipeline: Callable[[], Any], tokenizers: Callable[[], dict[str, Any]], tokenizers_only: bool
) -> Path:
    """The pipeline's folder, or one with only its tokenizers, which is made at once."""

    def save_tokenizers(folder: Path) -> None:
        for part, tokenizer in tokenizers().items():
            tokenizer.save_pretrained(folder / part)
        (folder / INDEX).write_text("{}")

    def save_pipeline(folder: Path) -> None:
        log.info("Building the tiny model. This happens once.")
        build_pipeline().save_pretrained(folder)

    if tokenizers_only:
        return sealed_folder(cache_folder() / f"{name}-tokenizers", save_tokenizers)
    return sealed_folder(cache_folder() / name, save_pipeline)


@contextmanager
def seeded() -> Iterator[None]:
    """Within it, random weights and their fitting come out the same on any number of cores."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with torch.random.fork_rng(devices=[]), torch.enable_grad():
            torch.manual_seed(0)
            yield
    finally:
        torch.set_num_threads(threads)
