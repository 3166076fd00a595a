"""CBMNet's transformer blocks, which attend over channels."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional

from evfi_ros.networks.layers import conv


class PixelNorm(nn.Module):
    """Layer normalisation over the channels of each pixel."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(channels))
        self.bias = nn.Parameter(torch.zeros(channels))

    def forward(self, maps: Tensor) -> Tensor:
        maps = maps.float()
        centred = maps - maps.mean(dim=1, keepdim=True)
        normalised = centred * (centred.square().mean(dim=1, keepdim=True) + 1e-5).rsqrt()
        return normalised * self.weight[:, None, None] + self.bias[:, None, None]


class Projection(nn.Module):
    """A 1x1 and a grouped 3x3 convolution, whose result is several `parts` of `width` channels."""

    def __init__(self, inputs: int, width: int, parts: int, group: int = 1) -> None:
        super().__init__()
        self.width, self.groups = width, width // group
        self.mix = conv(inputs, parts * width, 1, bias=False)
        self.spread = conv(parts * width, parts * width, bias=False, groups=parts * self.groups)

    def forward(self, maps: Tensor, part: int, channels: slice = slice(None)) -> Tensor:
        """Return one part, or some of its channels. Making no more at once keeps large pictures in memory."""
        rows = slice(part * self.width, (part + 1) * self.width)
        mix, spread = self.mix.weight[rows][channels], self.spread.weight[rows][channels]
        return functional.conv2d(functional.conv2d(maps, mix), spread, padding=1, groups=len(spread) // spread.shape[1])


def attend(query: Tensor, key: Tensor, value: Tensor, temperature: Tensor) -> Tensor:
    heads = (query.shape[0], len(temperature), query.shape[1] // len(temperature), -1)
    # In float32, because these sums run over the whole picture.
    with torch.autocast("cuda", enabled=False):
        query, key = query.float().reshape(heads), key.float().reshape(heads)
        query_length, key_length = (x.square().sum(dim=-1, keepdim=True).clamp(min=1e-24).sqrt() for x in (query, key))
        attention = (temperature * (query @ key.mT) / query_length / key_length.mT).softmax(dim=-1)
    return (attention @ value.reshape(heads)).reshape(value.shape)


class FeedForward(nn.Module):
    _SLICE = 128

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.norm = PixelNorm(channels)
        self.expand = Projection(channels, int(2.66 * channels), 2)
        self.project = conv(self.expand.width, channels, 1, bias=False)

    def forward(self, maps: Tensor) -> Tensor:
        normalised = self.norm(maps)
        for start in range(0, self.expand.width, self._SLICE):
            channels = slice(start, start + self._SLICE)
            gated = functional.gelu(self.expand(normalised, 0, channels)) * self.expand(normalised, 1, channels)
            maps = maps + functional.conv2d(gated, self.project.weight[:, channels])
        return maps


class SelfBlock(nn.Module):
    def __init__(self, channels: int, heads: int) -> None:
        super().__init__()
        self.norm = PixelNorm(channels)
        self.query_key_value = Projection(channels, channels, 3)
        self.temperature = nn.Parameter(torch.ones(heads, 1, 1))
        self.project = conv(channels, channels, 1, bias=False)
        self.feed_forward = FeedForward(channels)

    def _attend(self, normalised: Tensor) -> Tensor:
        query, key, value = (self.query_key_value(normalised, part) for part in range(3))
        return attend(query, key, value, self.temperature)

    def forward(self, maps: Tensor) -> Tensor:
        result: Tensor = self.feed_forward(maps + self.project(self._attend(self.norm(maps))))
        return result


class _Memory(nn.Module):
    """One of the two sources that a cross block reads."""

    def __init__(self, channels: int, heads: int) -> None:
        super().__init__()
        self.norm = PixelNorm(channels)
        self.key_value = Projection(channels, channels, 2)
        self.temperature = nn.Parameter(torch.ones(heads, 1, 1))

    def forward(self, query: Tensor, source: Tensor) -> Tensor:
        source = self.norm(source)
        return attend(query, self.key_value(source, 0), self.key_value(source, 1), self.temperature)


class CrossBlock(nn.Module):
    """The interactive attention: it reads from the keyframes' features and from their warped features."""

    def __init__(self, channels: int, heads: int) -> None:
        super().__init__()
        self.norm = PixelNorm(channels)
        self.queries = Projection(channels, channels, 2, group=2)
        self.memories = nn.ModuleList(_Memory(channels, heads) for _ in range(2))
        self.project = conv(2 * channels, channels, 1, bias=False)
        self.feed_forward = FeedForward(channels)

    def _attend(self, maps: Tensor, sources: tuple[Tensor, Tensor]) -> Tensor:
        normalised = self.norm(maps)
        for part, weight in enumerate(self.project.weight.chunk(2, dim=1)):
            maps = maps + functional.conv2d(self.memories[part](self.queries(normalised, part), sources[part]), weight)
        return maps

    def forward(self, maps: Tensor, sources: tuple[Tensor, Tensor]) -> Tensor:
        result: Tensor = self.feed_forward(self._attend(maps, sources))
        return result
