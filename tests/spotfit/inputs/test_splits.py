import os

import pytest

from spotfit.inputs.splits import find_splits
from tests.support import data


@pytest.mark.parametrize(
    "names",
    [
        "train/a.csv test/a.csv dev/a.csv",
        "data/train-00000-of-00001.parquet data/extra-00000-of-00001.parquet test.csv",
        "my_train_1/a.csv x/eval/b.csv test.csv",
        "train.csv val1.csv set-testing.csv contest.csv",
        "training/test.csv other.csv",
        "a.csv trainer.csv validated/b.csv",
    ],
)
def test_splits_are_those_that_datasets_finds(names):
    from datasets.data_files import DataFilesDict, get_data_patterns

    folder = str(data.files("set", dict.fromkeys(names.split(), "x")).absolute())
    theirs = DataFilesDict.from_patterns(get_data_patterns(folder), base_path=folder)
    wanted = {str(split): sorted(os.path.relpath(file, folder) for file in files) for split, files in theirs.items()}
    assert (find_splits(sorted(names.split())) or {"train": sorted(names.split())}) == wanted
