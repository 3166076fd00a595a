"""What each recipe minimises. Every loss is a mean over examples, so that processes can share a batch."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from evfi_ros.networks.base import Network, Tensors
from evfi_ros.networks.cbmnet import Cbmnet
from evfi_ros.networks.cbmnet.blocks import warp
from evfi_ros.networks.cbmnet.flow import FLOW_UNIT
from evfi_ros.networks.layers import enlarge, shrink
from evfi_ros.networks.realtime.constants import CELL

_NOISE_FLOOR = (0.7 / 255) ** 2
_BLOCK = 8


def masked_mean(values: Tensor, valid: Tensor) -> Tensor:
    """Return each example's mean over the pixels that are not padding."""
    return (values * valid).mean(dim=(1, 2, 3)) / valid.mean(dim=(1, 2, 3))


def realtime(network: Network, batch: Tensors) -> Tensor:
    """Minus PSNR, in effect; with smaller terms for the flows, the event integral and the expected error."""
    return _picture_loss(network(batch), batch).mean()


def _detail(image: Tensor) -> Tensor:
    """Return how much neighbouring pixels differ, in blocks."""
    grey = functional.pad(image.mean(dim=1, keepdim=True), (0, 1, 0, 1), mode="replicate")
    slopes = grey.diff(dim=2)[..., :-1].square() + grey.diff(dim=3)[:, :, :-1].square()
    return (shrink(slopes, _BLOCK) + _NOISE_FLOOR).sqrt()


def deblur(network: Network, batch: Tensors) -> Tensor:
    """That of `realtime`, and as much detail as the truth has: PSNR alone would leave every doubtful edge soft."""
    made, valid, wanted = network(batch), shrink(batch["valid"], _BLOCK), _detail(batch["truth"])
    missing = masked_mean((_detail(made["image"].clamp(0, 1)) - wanted).abs(), valid) / masked_mean(wanted, valid)
    return (_picture_loss(made, batch) + 1.5 * missing).mean()


def _visible_error(image: Tensor, truth: Tensor) -> Tensor:
    """Overshooting white or black costs nothing, because the stream clips it."""
    error = image - truth
    return error * ~(((truth >= 1) & (error > 0)) | ((truth <= 0) & (error < 0)))


def _log_power(error: Tensor, valid: Tensor) -> Tensor:
    return torch.log(masked_mean(error.square(), valid) + _NOISE_FLOOR)


def _picture_loss(made: Tensors, batch: Tensors) -> Tensor:
    truth, valid = batch["truth"], batch["valid"]
    error = _visible_error(made["image"], truth)
    loss = _log_power(error, valid)

    guide_error = made["guide"] - shrink(truth.mean(dim=1, keepdim=True), 2)
    loss = loss + 0.05 * _log_power(guide_error, shrink(valid, 2))
    expected = enlarge(made["error"], CELL) + 0.1 / 255
    missed = error.detach().abs().mean(dim=1, keepdim=True)
    loss = loss + 0.1 * masked_mean(missed / expected + torch.log(expected), valid)

    if "true_flows" in batch:
        for flow in (value for name, value in made.items() if name.startswith("flow_")):
            cell = valid.shape[-1] // flow.shape[-1]
            squares = (flow - shrink(batch["true_flows"].flatten(1, 2), cell // CELL)).square()
            distance = (squares[:, 0::2] + squares[:, 1::2] + 0.01).sqrt()
            loss = loss + 0.1 * masked_mean(torch.log1p(distance), shrink(valid, cell))
    return loss


def psnr(network: Network, batch: Tensors) -> Tensor:
    """Minus PSNR, in effect, so that a quiet scene counts as much as a wild one."""
    return _log_power(_visible_error(network(batch)["image"], batch["truth"]), batch["valid"]).mean()


def l1(network: Network, batch: Tensors) -> Tensor:
    return masked_mean((network(batch)["image"] - batch["truth"]).abs(), batch["valid"]).mean()


def _charbonnier(difference: Tensor, valid: Tensor) -> Tensor:
    return masked_mean((difference.square() + 1e-6).sqrt(), valid).mean()


def _roughness(flow: Tensor, truth: Tensor) -> Tensor:
    """Return the flow's mean curvature, which counts for less at the picture's edges."""
    along_axes = []
    for axis in (2, 3):
        edges = truth.diff(dim=axis).abs().mean(dim=1, keepdim=True).narrow(axis, 1, truth.shape[axis] - 2)
        along_axes.append((flow.diff(n=2, dim=axis).abs() * torch.exp(-10 * edges)).mean())
    return (along_axes[0] + along_axes[1]) / 2


def cbmnet_flow(network: Network, batch: Tensors) -> Tensor:
    assert isinstance(network, Cbmnet)
    flows, truth = network.flows(batch | network.share(batch)).chunk(2), batch["truth"]
    losses = [
        _charbonnier(truth - warp(batch[name], flow, exact=True), batch["valid"])
        + 10 * _roughness(flow / FLOW_UNIT, truth)
        for name, flow in zip(("first", "second"), flows, strict=True)
    ]
    return losses[0] + losses[1]


def cbmnet_synthesis(network: Network, batch: Tensors) -> Tensor:
    made = network(batch)
    losses = [
        weight * _charbonnier(shrink(batch["truth"], scale) - made[name], shrink(batch["valid"], scale))
        for name, scale, weight in (("image", 1, 1.0), ("half", 2, 0.1), ("quarter", 4, 0.1))
    ]
    return torch.stack(losses).sum()


LOSSES: dict[str, Callable[[Network, Tensors], Tensor]] = {
    loss.__name__: loss for loss in (realtime, deblur, psnr, l1, cbmnet_flow, cbmnet_synthesis)
}
