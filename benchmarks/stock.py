"""The WebDataset loader as `datasets` ships it. Applying the patch keeps that file beside the patched one."""

import contextlib
import importlib.util
import sys
from collections.abc import Iterator
from importlib.machinery import SourceFileLoader
from unittest import mock


@contextlib.contextmanager
def stock_datasets() -> Iterator[None]:
    from datasets.packaged_modules import _PACKAGED_DATASETS_MODULES
    from datasets.packaged_modules.webdataset import webdataset as patched

    name = f"{patched.__package__}.stock"
    if name not in sys.modules:
        loader = SourceFileLoader(name, f"{patched.__file__}.orig")
        spec = importlib.util.spec_from_loader(name, loader)
        assert spec
        sys.modules[name] = importlib.util.module_from_spec(spec)
        loader.exec_module(sys.modules[name])
    with mock.patch.dict(_PACKAGED_DATASETS_MODULES, webdataset=(name, "stock")):
        yield
