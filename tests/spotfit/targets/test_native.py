"""When `--on native` trains in the interpreter that runs it."""

import sys

import pytest

from spotfit.targets.native import Native
from spotfit.targets.target import Options
from tests.support import runs


def starts_at_once(*settings):
    return Native(runs.recipe(*settings), ["train"], Options()).starts_at_once


@pytest.mark.parametrize(
    ("module", "settings"),
    [
        ("duckdb", ["data.metadata=posts.csv"]),
        ("openpyxl", ["data.metadata=posts.xlsx"]),
        ("bitsandbytes", ["train.optimizer=adamw8bit"]),
        ("bitsandbytes", ["task=causal-lm", "train.method=lora", "train.lora.quantize=nf4"]),
    ],
)
def test_a_package_is_asked_for_only_by_a_recipe_that_uses_it(module, settings, monkeypatch):
    assert starts_at_once(*settings)
    monkeypatch.setitem(sys.modules, module, None)
    assert starts_at_once()
    assert not starts_at_once(*settings)
