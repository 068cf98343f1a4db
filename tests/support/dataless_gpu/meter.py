"""What the device has been asked to do, and how long an H100 would take for it at best."""

import sys
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

# What large kernels are assumed to reach of an H100's ratings. None of it is measured here.
HALF_FLOPS, TF32_FLOPS, ATTENTION_SHARE, BYTES_A_SECOND = 700e12, 350e12, 0.6, 2.7e12


class Kernel(NamedTuple):
    name: str
    kind: str
    """`matmul`, `attention`, `cast` or `elementwise`."""
    dtype: str
    """Of its first input."""
    flops: float
    moved: int
    """Every input read once, and every output written once."""

    @property
    def seconds(self):
        rate = TF32_FLOPS if self.dtype == "float32" else HALF_FLOPS
        rate *= ATTENTION_SHARE if self.kind == "attention" else 1
        return max(self.flops / rate, self.moved / BYTES_A_SECOND)


@dataclass
class Meter:
    """Counts since the last `reset`. For memory, ask `torch.cuda.max_memory_allocated`."""

    launched: Counter[Kernel] = field(default_factory=Counter)
    waits: Counter[str] = field(default_factory=Counter)
    """The copies and reads for which the host would wait until the GPU is idle, by the line that asked."""

    def reset(self):
        self.launched, self.waits = Counter(), Counter()

    def total(self, figure, *kinds):
        """The sum of a `Kernel`'s `flops`, `moved` or `seconds`, over those kinds or over all."""
        chosen = ((kernel, count) for kernel, count in self.launched.items() if not kinds or kernel.kind in kinds)
        return sum(getattr(kernel, figure) * count for kernel, count in chosen)

    @property
    def kernels(self):
        return self.launched.total()

    def count_wait(self):
        frame = sys._getframe()
        while frame.f_back and any(part in frame.f_code.co_filename for part in ("/torch/", "/dataless_gpu/")):
            frame = frame.f_back
        self.waits[f"{frame.f_code.co_filename.rpartition('site-packages/')[2]}:{frame.f_lineno}"] += 1
