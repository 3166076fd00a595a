"""E-VFIA's event features. The four slots of the voxel grid travel as a list of 2-D maps."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional

from evfi_ros.networks.evfia.guide import HINTS, WINDOW_BINS
from evfi_ros.networks.layers import conv

SLOTS = 4
BINS = 64
_HEAD_WIDTH = 4


def strongest(bins: Tensor, run: int) -> Tensor:
    """Keep the value of largest magnitude from each `run` of bins; the positive one wins a tie."""
    if run == 1:
        return bins
    runs = bins.unflatten(1, (-1, run))
    highest, lowest = runs.amax(dim=2), runs.amin(dim=2)
    return torch.where(highest >= -lowest, highest, lowest)


class SlotConvolution(nn.Conv3d):
    """A 3x3x3 convolution run as 2-D ones, which runtimes are tuned for and which skip the padded slots."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, 3, padding=1)

    def forward(self, slots: list[Tensor]) -> list[Tensor]:  # type: ignore[override]
        results = []
        for slot in range(SLOTS):
            total = functional.conv2d(slots[slot], self.weight[:, :, 1], self.bias, padding=1)
            for tap, other in ((0, slot - 1), (2, slot + 1)):
                if 0 <= other < SLOTS:
                    total = functional.conv2d(slots[other], self.weight[:, :, tap], padding=1) + total
            results.append(total)
        return results


class EventEncoder(nn.Module):
    """Pools the bins by `run`, smooths them with a residual block, and pools the pixels by `window`.

    The paper pools the pixels twice as far; the synthesis does the rest. A `guided` one takes hints beside the bins.
    """

    def __init__(self, run: int, window: int, width: int, *, guided: bool) -> None:
        super().__init__()
        self.run, self.window = run, window
        # Beside a guide, silence is a fair answer at first, and plain ReLUs fall into it for good.
        self.activation = nn.LeakyReLU(0.2) if guided else nn.ReLU()
        self.lift = SlotConvolution(WINDOW_BINS // run + HINTS if guided else BINS // run, width)
        self.inner = SlotConvolution(width, width)
        self.outer = SlotConvolution(width, width)

    def forward(self, slots: list[Tensor], hints: list[Tensor] | None) -> list[Tensor]:
        pooled = [strongest(slot, self.run) for slot in slots]
        lifted = self.lift([torch.cat(both, dim=1) for both in zip(pooled, hints, strict=True)] if hints else pooled)
        changes = self.outer([self.activation(slot) for slot in self.inner(lifted)])
        smoothed = [self.activation(a + b) for a, b in zip(lifted, changes, strict=True)]
        return smoothed if self.window == 1 else [functional.max_pool2d(maps, self.window) for maps in smoothed]


class TimeAttention(nn.Module):
    """Our reading of the paper's self-attention: at each pixel the four slots attend to each other."""

    def __init__(self, bins: int) -> None:
        super().__init__()
        self.project_in = conv(bins, 3 * bins, 1, bias=False)
        self.position = nn.Parameter(0.1 * torch.randn(SLOTS, 3 * bins, 1, 1))
        self.project_out = conv(bins, bins, 1, bias=False)

    def forward(self, slots: list[Tensor]) -> list[Tensor]:
        projected = torch.stack([self.project_in(slot) for slot in slots], dim=1) + self.position
        queries, keys, values = projected.unflatten(2, (3, -1, _HEAD_WIDTH)).unbind(2)
        results = []
        for slot, query in zip(slots, queries.split(1, dim=1), strict=True):
            attention = ((query * keys).sum(dim=3, keepdim=True) * _HEAD_WIDTH**-0.5).softmax(dim=1)
            results.append(slot + self.project_out((attention * values).sum(dim=1).flatten(1, 2)))
        return results
