"""What engines and training need from a network."""

from __future__ import annotations

from typing import Any, TypeAlias

from torch import Tensor, nn

Tensors: TypeAlias = dict[str, Tensor]


class Network(nn.Module):
    """A network over named tensors, in two parts: `share` once for a pair of keyframes, `draw` for each frame."""

    def share(self, inputs: Tensors) -> Tensors:
        """Do the work that does not depend on the target time."""
        return {}

    def draw(self, inputs: Tensors) -> Tensors:
        """Return `image`, and whatever else the losses need, from the inputs and the results of `share`."""
        raise NotImplementedError

    def forward(self, inputs: Tensors) -> Tensors:
        return self.draw(inputs | self.share(inputs))

    def for_mode(self, mode: str) -> Network:
        """Return the part of this network that serves `mode`."""
        return self

    def options(self) -> dict[str, Any]:
        """Return the constructor's arguments, which a weights file records."""
        return {}
