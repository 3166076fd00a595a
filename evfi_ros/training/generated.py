"""Training examples from generated scenes. Each is a function of its random generator alone."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from evfi_ros.align.evidence import Evidence
from evfi_ros.align.timing import LagEstimate, correlations
from evfi_ros.items import MILLISECOND, SECOND, Array, Events, Size
from evfi_ros.simulation.random_world import log_uniform, random_event_sensor, random_frame_sensor, random_scene
from evfi_ros.simulation.rig import Rig
from evfi_ros.simulation.scene import Scene
from evfi_ros.simulation.textures import texture_bank
from evfi_ros.stream.models.base import Model
from evfi_ros.training.examples import Example, random_phase
from evfi_ros.training.recipe import Recipe

_TEXTURES = 400
_MOST_LAG = 0.3  # Of an interval.


def _lighting(rng: np.random.Generator, interval: float) -> Callable[[Array], Array] | None:
    if rng.random() > 0.05:
        return None
    depth, frequency, phase = rng.uniform(0.03, 0.35), log_uniform(rng, 0.1, 5) / interval, rng.uniform(0, 2 * np.pi)
    return lambda seconds: 1 + depth * np.sin(2 * np.pi * frequency * seconds + phase)


def _spoil(rng: np.random.Generator, events: Events, size: Size, interval: int) -> Events:
    """Now and then break the events as real rigs do, so that the network learns when to ignore them."""
    fault, count = rng.random(), len(events)
    if fault < 0.045:
        return Events.none()
    if fault < 0.065:
        count = int(size[0] * size[1] * log_uniform(rng, 0.02, 12))
        t = np.sort(rng.integers(-interval, 3 * interval, count))
        return Events(
            t, rng.integers(size[0], size=count), rng.integers(size[1], size=count), rng.integers(2, size=count)
        )
    if fault < 0.105:
        dx, dy = np.rint(rng.normal(size=2) * log_uniform(rng, 1, 30)).astype(int)
        x = size[0] - 1 - events.x if rng.random() < 0.25 else events.x
        return replace(events, x=x.astype(int) + dx, y=events.y.astype(int) + dy)
    if fault < 0.125:
        return replace(events, t=events.t + int(rng.uniform(-1, 1) * interval))
    if fault < 0.145:
        start = rng.uniform(-0.3, 1.8) * interval
        return events[(events.t < start) | (events.t > start + rng.uniform(0.1, 1) * interval)]
    if fault < 0.185:
        # The sensor sees only part of the frame.
        angle = rng.integers(4) * np.pi / 2 + rng.normal() * 0.1
        along = np.cos(angle) * (events.x - size[0] / 2) + np.sin(angle) * (events.y - size[1] / 2)
        return events[along < rng.uniform(-0.2, 0.48) * size[0]]
    if fault < 0.205:
        return events[rng.random(count) < np.where(events.p == rng.integers(2), 1, rng.uniform(0, 0.3))]
    if fault < 0.225:
        # A sensor of half the resolution, spread over the frame's pixels.
        coarse = events[np.repeat(np.flatnonzero((events.x | events.y) & 1 == 0), 4)]
        corner = np.arange(len(coarse))
        return replace(coarse, x=coarse.x + (corner & 1), y=coarse.y + (corner >> 1 & 1))
    return events


def _true_flows(scene: Scene, keyframe_times: Sequence[int], t: int, padded: tuple[int, int]) -> Array:
    """Return the flows from `t` to each keyframe, as 2 x 2 x H/4 x W/4 in full-size pixels."""
    rows, columns = np.mgrid[1.5 : padded[0] : 4, 1.5 : padded[1] : 4]
    points = np.c_[columns.ravel(), rows.ravel()]
    flows = scene.follow(points, t / SECOND, np.divide(keyframe_times, SECOND)) - points
    return np.clip(flows.transpose(0, 2, 1).reshape(2, 2, *rows.shape), -500, 500).astype(np.float32)


def generate(rng: np.random.Generator, models: Sequence[Model], recipe: Recipe) -> list[Example]:
    """Return an example for each model, all from one scene whose tensors are square."""
    model, side = models[0], recipe.side
    # Real pictures are padded too, so the edge of the padding must be nothing new.
    width, height = side - rng.integers(min(model.multiple, 16), size=2) * (rng.random(2) < 0.5)
    size = (int(width), int(height))
    seconds = log_uniform(rng, 0.03, 0.3) if rng.random() < 0.75 else log_uniform(rng, 0.004, 1)
    interval = int(seconds * SECOND)
    scene = random_scene(rng, size, texture_bank(_TEXTURES, photographs=True), seconds, crisp=recipe.crisp)
    lighting = _lighting(rng, seconds)
    sensors = random_event_sensor(rng, seconds), random_frame_sensor(rng, seconds, crisp=recipe.crisp)
    rig = Rig(scene, *sensors, rng, lighting or np.ones_like)

    times = [index * interval for index in range(-model.context, 2 + model.context)]
    targets = [int(random_phase(rng, each) * interval) for each in models]
    lag = rng.choice([0, rng.uniform(-1, 4), rng.uniform(2, 9)], p=[0.3, 0.4, 0.3]) * MILLISECOND
    lag = int(np.clip(lag, -0.05 * interval, 0.25 * interval))
    slack = int(_MOST_LAG * interval)
    start, end = times[0] - max(lag, 0) - interval // 6, max(times[-1] + slack, *targets) - min(lag, 0)
    events = rig.events(start, end, least_steps=48 if lighting else 12)
    events = _spoil(rng, replace(events, t=events.t + lag), size, interval)

    unsteady = rng.choice([0, 0.008, 0.15], p=[0.6, 0.36, 0.04])
    gains = np.exp(unsteady * rng.normal(size=len(times)))
    shoot = partial(rig.frame, colour=recipe.colour)
    keyframes = [shoot(t, gain=gain) for t, gain in zip(times, gains, strict=True)]
    # When interpolating, auto_align has usually taken the lag out, about as it does here.
    timing, (first, second) = LagEstimate(), keyframes[model.context : model.context + 2]
    timing.add(correlations(Evidence(first.image, second.image, 0, interval, events, second.white)))
    measured = int(np.clip(timing.lag * rng.normal(1, 0.2), -interval // 6, slack)) if rng.random() < 0.75 else 0
    examples = []
    for t, each in zip(targets, models, strict=True):
        gain = np.interp(t, times, gains) * np.exp(min(unsteady, 0.008) * rng.normal())
        flows = _true_flows(scene, (0, interval), t, model.padded(size))
        aligned = events if each.mode == "predict" else replace(events, t=events.t - measured)
        examples.append(Example(keyframes, aligned, shoot(t, gain=gain), flows))
    return examples


@dataclass(frozen=True)
class GeneratedScenes:
    """A source that never repeats itself. Each `split` has other scenes."""

    recipe: Recipe
    split: int = 0
    epoch: int = 8192

    def examples(self, index: int, models: Sequence[Model]) -> list[Example]:
        rng = np.random.default_rng([self.recipe.seed, self.split, index])
        return generate(rng, models, self.recipe)
