"""Small VAEs, fitted for a few seconds so that they keep a picture's colours and rough shapes."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F

VAE_STEPS = 400
Pass = Callable[[torch.Tensor], torch.Tensor]


def fitted_vae(kind: Any, steps: int, latent_channels: int = 16, **settings: Any) -> Any:
    """An `AutoencoderKL`, or a class that is built like it, which shrinks by 8."""
    vae = kind(
        down_block_types=("DownEncoderBlock2D",) * 4,
        up_block_types=("UpDecoderBlock2D",) * 4,
        block_out_channels=(16, 16, 32, 32),
        latent_channels=latent_channels,
        norm_num_groups=1,
        use_quant_conv=False,
        use_post_quant_conv=False,
        **settings,
    )
    with torch.no_grad():
        for name, parameter in vae.named_parameters():
            if name.endswith(("conv2.weight", "to_out.0.weight")):
                parameter.zero_()  # each block starts as the identity
    fit(
        vae,
        steps,
        latent_channels,
        lambda pixels: vae.encode(pixels).latent_dist.mean,
        lambda code: vae.decode(code).sample,
    )
    with torch.no_grad():  # the log-variance: a narrow posterior, as a trained VAE has
        vae.encoder.conv_out.weight[latent_channels:], vae.encoder.conv_out.bias[latent_channels:] = 0, -7
    return vae.eval()


def fit(vae: Any, steps: int, channels: int, encode: Pass, decode: Pass) -> None:
    """Teaches both halves a fixed code. Left to find one, they settle on grey."""
    optimizer = torch.optim.AdamW(vae.parameters(), betas=(0.9, 0.95), weight_decay=0, fused=True)
    for step in range(steps):
        optimizer.param_groups[0]["lr"] = 4e-3 * min((step + 1) / 20, 1 - step / steps)
        pictures = _practice_pictures(4)
        code = _mean_colours(pictures, channels)
        encoded = encode(pictures)
        decoded = decode(code + 0.1 * torch.randn_like(code))  # noise makes it forgiving
        (F.mse_loss(encoded, code) + F.mse_loss(decoded, pictures)).backward()
        torch.nn.utils.clip_grad_norm_(vae.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()


def _mean_colours(pictures: torch.Tensor, channels: int) -> torch.Tensor:
    """The mean colour and brightness of small cells: of 8 pixels in 4 channels, and of 4 pixels in 16."""
    cells = F.avg_pool2d(pictures, 8 if channels == 4 else 4)
    cells = torch.cat([cells, cells.mean(1, keepdim=True)], 1)
    return cells if channels == 4 else F.pixel_unshuffle(cells, 2)


def _practice_pictures(count: int, side: int = 32) -> torch.Tensor:
    """Coloured circles and squares, on black or on a wash of colour."""
    axis = torch.linspace(0, 1, side)
    wash = F.interpolate(torch.rand(count, 3, 2, 2), side, mode="bilinear") * (torch.rand(count, 1, 1, 1) < 0.3)
    x, y, radius, corners = torch.rand(4, count, 1, 1, 1)
    across, down = (axis - (0.2 + 0.6 * x)).abs(), (axis[:, None] - (0.2 + 0.6 * y)).abs()
    distance = torch.where(corners < 0.5, across.hypot(down), across.maximum(down))
    colour = torch.sigmoid(3 * torch.randn(count, 3, 1, 1))
    return torch.where(distance < 0.2 + 0.25 * radius, colour, wash) * 2 - 1
