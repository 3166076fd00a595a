"""What engines and training need from a network."""

from __future__ import annotations

from typing import Any, TypeAlias

from torch import Tensor, nn

Tensors: TypeAlias = dict[str, Tensor]


class Network(nn.Module):
    """Named tensors in stages: `share` for an interval, `estimate` for an instant, `draw` for a frame."""

    def share(self, inputs: Tensors) -> Tensors:
        """Do the work that does not depend on the target time."""
        return {}

    def estimate(self, inputs: Tensors) -> Tensors:
        """Do the work at one instant from which `draw` can make the frames around it."""
        return {}

    def draw(self, inputs: Tensors) -> Tensors:
        """Return `image`, and whatever else the losses need, from the inputs and the other stages' results."""
        raise NotImplementedError

    def forward(self, inputs: Tensors) -> Tensors:
        inputs = inputs | self.share(inputs)
        estimate = self.estimate(inputs)
        return estimate | self.draw(inputs | estimate)

    def for_mode(self, mode: str) -> Network:
        """Return the part of this network that serves `mode`."""
        return self

    def options(self) -> dict[str, Any]:
        """Return the constructor's arguments, which a weights file records."""
        return {}
