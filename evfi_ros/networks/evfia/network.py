"""E-VFIA: event features steer a deformable sampling of four keyframes, at three sizes."""

from __future__ import annotations

from typing import Any

from torch import nn

from evfi_ros.networks.base import Network, Tensors
from evfi_ros.networks.evfia.events import BINS, EventEncoder, TimeAttention
from evfi_ros.networks.evfia.guide import WINDOW_BINS, make_guide
from evfi_ros.networks.evfia.synthesis import GuidedSynthesis, Synthesis
from evfi_ros.networks.layers import check_width, enlarge

_KEYFRAMES = ("earlier", "first", "second", "later")
_PAPER_WIDTH = 64


class Evfia(Network):
    """E-VFIA.

    Args:
        attention: Use self-attention along time, which the authors' released code leaves out.
        any_time: The weights were trained for every target time, not only the midpoint.
        width: Channels of the event features; the paper has 64.
        guided: Start from the events' integral, and show the encoders how each keyframe differs from that.
    """

    def __init__(
        self, *, attention: bool = False, any_time: bool = False, width: int = _PAPER_WIDTH, guided: bool = False
    ) -> None:
        super().__init__()
        check_width(width, 4)
        self.guided = guided
        self._options: dict[str, Any] = {"attention": attention, "any_time": any_time}
        if guided or width != _PAPER_WIDTH:
            self._options |= {"width": width, "guided": guided}
        self.attention = TimeAttention(WINDOW_BINS if guided else BINS) if attention else nn.Identity()
        self.encoders = nn.ModuleList(EventEncoder(run, 4 // run, width, guided=guided) for run in (1, 2, 4))
        self.syntheses = nn.ModuleList(
            GuidedSynthesis(width) if guided else Synthesis(width, normalised=level == 0) for level in range(3)
        )

    def draw(self, inputs: Tensors) -> Tensors:
        keyframes, guide = [inputs[name] for name in _KEYFRAMES], None
        if self.guided:
            guide = make_guide(keyframes, [inputs[f"from_{name}"] for name in _KEYFRAMES], inputs["phase"])
            slots, hints = guide.slots, guide.hints
        else:
            slots, hints = [*inputs["voxels_before"].split(BINS, 1), *inputs["voxels_after"].split(BINS, 1)], None
        slots, levels = self.attention(slots), zip(self.encoders, self.syntheses, strict=True)
        quarter, half, full = (synthesis(encoder(slots, hints), guide or keyframes) for encoder, synthesis in levels)
        image = full + enlarge(half + enlarge(quarter, 2), 2)
        return {"image": guide.picture + image if guide else image}

    def options(self) -> dict[str, Any]:
        return self._options
