"""Prints whether a CUDA tensor can be made. It is a process of its own, so that the launcher holds no GPU memory."""

import json

from train.gpu.gpu_errors import first_line
from train.libraries import importing


def probe() -> dict[str, object]:
    with importing():
        import torch

    try:
        devices = torch.cuda.device_count()
        for device in range(max(1, devices)):
            if (torch.ones(8, device=f"cuda:{device}") * 2).sum().item() != 16:
                raise RuntimeError("a sum on the GPU came out wrong")
    except (RuntimeError, AssertionError) as error:
        return {"cuda": torch.version.cuda, "devices": 0, "error": first_line(error)}
    return {"cuda": torch.version.cuda, "devices": devices, "error": None}


if __name__ == "__main__":
    print(json.dumps(probe()))
