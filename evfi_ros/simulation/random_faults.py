"""What goes wrong on real rigs, at random, so that a network learns when to ignore events."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from evfi_ros.items import Events, Size
from evfi_ros.simulation.random_world import log_uniform
from evfi_ros.simulation.rig import Lighting


def random_lighting(rng: np.random.Generator, interval: float) -> Lighting | None:
    """Now and then return light that changes slowly, or a lamp on the mains, whose flicker only events see."""
    kind, phase = rng.random(), rng.uniform(0, 2 * np.pi)
    if kind < 0.03:
        return Lighting(rng.uniform(0.03, 0.35), log_uniform(rng, 0.1, 2) / interval, phase, in_frames=True)
    if kind < 0.11:
        cycles = rng.integers(2, 7) if rng.random() < 0.5 else rng.uniform(1.5, 7)
        return Lighting(rng.uniform(0.08, 0.6), cycles / interval, phase, in_frames=False)
    return None


def spoil(rng: np.random.Generator, events: Events, size: Size, interval: int) -> Events:
    """Now and then break the events as real rigs do."""
    fault, count = rng.random(), len(events)
    if fault < 0.08:
        return Events.none()
    if fault < 0.1:
        count = int(size[0] * size[1] * log_uniform(rng, 0.02, 12))
        t = np.sort(rng.integers(-interval, 3 * interval, count))
        return Events(
            t, rng.integers(size[0], size=count), rng.integers(size[1], size=count), rng.integers(2, size=count)
        )
    if fault < 0.13:
        dx, dy = np.rint(rng.normal(size=2) * log_uniform(rng, 1, 30)).astype(int)
        x = size[0] - 1 - events.x if rng.random() < 0.25 else events.x
        return replace(events, x=x.astype(int) + dx, y=events.y.astype(int) + dy)
    if fault < 0.145:
        return replace(events, t=events.t + int(rng.uniform(-1, 1) * interval))
    if fault < 0.26:
        # Packets are lost, or a saturated bus drops them in bursts.
        period = log_uniform(rng, 0.4, 5) * interval
        return events[(events.t / period + rng.random()) % 1 > min(rng.uniform(0.05, 0.7), 1.3 * interval / period)]
    if fault < 0.29:
        # The sensor sees only part of the frame.
        angle = rng.integers(4) * np.pi / 2 + rng.normal() * 0.1
        along = np.cos(angle) * (events.x - size[0] / 2) + np.sin(angle) * (events.y - size[1] / 2)
        return events[along < rng.uniform(-0.2, 0.48) * size[0]]
    if fault < 0.305:
        return events[rng.random(count) < np.where(events.p == rng.integers(2), 1, rng.uniform(0, 0.3))]
    if fault < 0.32:
        # A sensor of half the resolution, spread over the frame's pixels.
        coarse = events[np.repeat(np.flatnonzero((events.x | events.y) & 1 == 0), 4)]
        corner = np.arange(len(coarse))
        return replace(coarse, x=coarse.x + (corner & 1), y=coarse.y + (corner >> 1 & 1))
    return events
