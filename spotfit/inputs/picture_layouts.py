"""Which of a folder's files are the pictures to train on, judged by how other tools lay a folder out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from spotfit.inputs.folder_contents import FolderSample, find_samples
from spotfit.inputs.remarks import Remarks
from spotfit.inputs.splits import Split


@dataclass
class FolderContents:
    """A folder's files, sorted out. Each is in a sample, is a table, is known litter, or is named in a remark."""

    samples: list[FolderSample]
    tables: list[str] = field(default_factory=list)
    """Such as `train/metadata.jsonl`."""
    layout: str = "a folder of pictures"
    is_inferred: bool = False
    remarks: Remarks = field(default_factory=Remarks)


def sort_out(names: Sequence[str], folder: str, split: Split, first_bytes: Callable[[str], bytes]) -> FolderContents:
    """Sorts out the files of a folder or a zip, given their paths in it.

    `folder` is its own name or path, which may be kohya's `10_name`. `first_bytes` reads the start of one of the files.
    """
    return FolderContents(find_samples(list(names), first_bytes))
