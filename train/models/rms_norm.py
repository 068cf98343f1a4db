"""RMSNorm in one kernel, where the libraries' layers take six and keep an fp32 copy of their input."""

import torch
import torch.nn.functional as F


def rms_normed(tokens: torch.Tensor, weight: torch.Tensor, eps: float) -> torch.Tensor:
    """In the tokens' own dtype, which CUDA's autocast would widen. The kernel adds up in fp32."""
    with torch.autocast(tokens.device.type, enabled=False):
        return F.rms_norm(tokens, weight.shape, weight.to(tokens.dtype), eps)
