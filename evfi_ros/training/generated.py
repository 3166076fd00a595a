"""Training examples from generated scenes. Each is a function of its random generator alone."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from evfi_ros.align.evidence import Evidence
from evfi_ros.align.timing import LagEstimate, correlations
from evfi_ros.evaluation.metrics import psnr
from evfi_ros.items import MILLISECOND, SECOND, Array, Events, Frame
from evfi_ros.shutter.meter import ShutterMeter
from evfi_ros.shutter.patches import sample
from evfi_ros.shutter.timing import Shutter
from evfi_ros.simulation.random_faults import random_lighting, spoil
from evfi_ros.simulation.random_world import log_uniform, random_event_sensor, random_frame_sensor, random_scene
from evfi_ros.simulation.rig import Rig
from evfi_ros.simulation.scene import Scene
from evfi_ros.simulation.textures import texture_bank
from evfi_ros.stream.local_align import AFTERWARDS, AT_THE_END
from evfi_ros.stream.models.base import Model
from evfi_ros.training.examples import Example, random_instant, random_phase
from evfi_ros.training.recipe import Recipe
from evfi_ros.training.side_by_side import SideBySide

_TEXTURES = 400
_MOST_PSNR = (25, 28, 30, 33, 36, 60)  # Of a blurred frame against the truth; one of these is drawn.
_LARGER_STEPS = 1.13  # Trained on the steps that one small pair gives, the network overshoots in a stream.
_MOST_LAG = 0.3  # Of an interval.
_SIDE_BY_SIDE = 0.25  # Of the scenes.


def _true_flows(scene: Scene, keyframe_times: Sequence[int], t: int, padded: tuple[int, int]) -> Array:
    """Return the flows from `t` to each keyframe, as 2 x 2 x H/4 x W/4 in full-size pixels."""
    rows, columns = np.mgrid[1.5 : padded[0] : 4, 1.5 : padded[1] : 4]
    points = np.c_[columns.ravel(), rows.ravel()]
    flows = scene.follow(points, t / SECOND, np.divide(keyframe_times, SECOND)) - points
    return np.clip(flows.transpose(0, 2, 1).reshape(2, 2, *rows.shape), -500, 500).astype(np.float32)


def _random_view(rng: np.random.Generator, model: Model, recipe: Recipe) -> tuple[Scene, float, bool]:
    """Return a scene whose tensors are square, the seconds between its keyframes, and whether it is crisp."""
    # Real pictures are padded too, so the edge of the padding must be nothing new.
    width, height = recipe.side - rng.integers(min(model.multiple, 16), size=2) * (rng.random(2) < 0.5)
    seconds = log_uniform(rng, 0.03, 0.3) if rng.random() < 0.75 else log_uniform(rng, 0.004, 1)
    crisp, textures = recipe.crisp and rng.random() < 0.75, texture_bank(_TEXTURES, photographs=True)
    return random_scene(rng, (int(width), int(height)), textures, seconds, crisp=crisp), seconds, crisp


def _for_events(rig: Rig, beside: SideBySide | None) -> Rig:
    seen = copy.copy(rig)
    seen.scene = beside.scene if beside else rig.scene
    return seen


def _as_wanted(frame: Frame, recipe: Recipe) -> Frame:
    return replace(frame, image=np.dstack([frame.image] * 3)) if recipe.colour and frame.image.ndim == 2 else frame


def _blurring_rig(rng: np.random.Generator, model: Model, recipe: Recipe) -> tuple[Rig, int, float, float]:
    """Return a rig, its interval, and its exposure and readout as shares of that. Most of them blur visibly."""
    while True:
        scene, seconds, crisp = _random_view(rng, model, recipe)
        interval, readout = int(seconds * SECOND), rng.uniform(-0.9, 0.9) * (rng.random() < 0.35)
        is_short = rng.random() < (0.4 if readout else 0.1)
        exposure = rng.uniform(0, 0.1) if is_short else rng.uniform(0.1, 1 - abs(readout) / 2)
        shutter = {"exposure": exposure * seconds, "readout": readout * seconds}
        camera = random_frame_sensor(rng, seconds, crisp=crisp).model_copy(update=shutter)
        rig = Rig(scene, random_event_sensor(rng, seconds, clean_share=0.4), camera, rng)
        if psnr(rig.frame(interval).image, rig.frame(interval, sharp=True)) < rng.choice(_MOST_PSNR):
            return rig, interval, exposure, readout


def generate_blurred(rng: np.random.Generator, model: Model, recipe: Recipe) -> Example:
    """Return a keyframe to restore, with its shutter measured as the stream would from one pair of frames."""
    rig, interval, exposure, readout = _blurring_rig(rng, model, recipe)
    reach = int(((exposure + abs(readout)) / 2 + 0.2) * interval)
    beside = SideBySide.random(rng, rig.scene) if rng.random() < _SIDE_BY_SIDE else None
    events = _for_events(rig, beside).events(-reach, interval + reach, least_steps=16)
    events = spoil(rng, events, rig.scene.size, interval) if rng.random() < 0.35 else events

    in_colour = recipe.colour and rng.random() < 0.4
    keyframes = [_as_wanted(rig.frame(t, colour=in_colour), recipe) for t in (0, interval)]
    given, skew = (round(share * interval * rng.normal(1, 0.02)) for share in (exposure, readout))
    meter, (first, second) = ShutterMeter(), keyframes
    evidence = Evidence(first.image, second.image, 0, interval, events, second.white)
    local = beside.maps(evidence, Shutter(given, skew)) if beside else None
    if patches := sample(first, second, local.at()(events) if local else events):
        meter.add(patches, (given, given), skew)
    # The stream has many pairs from which to find the lag.
    measured = Shutter(given, skew, round(meter.shutter.lag * rng.uniform(0.8, 1.1)))
    truth = _as_wanted(rig.frame(interval, colour=in_colour, sharp=True), recipe)
    usable = events if meter.response.is_usable else Events.none()
    darker, brighter = (_LARGER_STEPS * step for step in (meter.response.darker, meter.response.brighter))
    response = replace(meter.response, darker=darker, brighter=brighter)
    return Example(
        keyframes, usable, truth, interval, None, measured, response, (local.at(AT_THE_END) if local else None, None)
    )


def generate(rng: np.random.Generator, models: Sequence[Model], recipe: Recipe) -> list[Example]:
    """Return an example for each model, all from one scene."""
    model = models[0]
    scene, seconds, crisp = _random_view(rng, model, recipe)
    size, interval = scene.size, int(seconds * SECOND)
    lighting = random_lighting(rng, seconds)
    sensors = random_event_sensor(rng, seconds, clean_share=0.35), random_frame_sensor(rng, seconds, crisp=crisp)
    rig = Rig(scene, *sensors, rng, lighting)

    times = [index * interval for index in range(-model.context, 2 + model.context)]
    targets = [int(random_phase(rng, each) * interval) for each in models]
    lag = rng.choice([0, rng.uniform(-1, 4), rng.uniform(2, 9)], p=[0.3, 0.4, 0.3]) * MILLISECOND
    lag = int(np.clip(lag, -0.05 * interval, 0.25 * interval))
    slack = int(_MOST_LAG * interval)
    start, end = times[0] - max(lag, 0) - interval // 6, max(times[-1], *targets) + slack
    beside = SideBySide.random(rng, scene) if model.reduces and rng.random() < _SIDE_BY_SIDE else None
    events = _for_events(rig, beside).events(start, end, least_steps=12 if lighting is None else 64)
    events = spoil(rng, replace(events, t=events.t + lag), size, interval)

    unsteady = rng.choice([0, 0.008, 0.15], p=[0.6, 0.36, 0.04])
    gains = np.exp(unsteady * rng.normal(size=len(times)))
    in_colour = recipe.colour and rng.random() < 0.5

    def shoot(t: int, gain: float) -> Frame:
        return _as_wanted(rig.frame(t, colour=in_colour, gain=gain), recipe)

    keyframes = [shoot(t, gain=gain) for t, gain in zip(times, gains, strict=True)]
    # auto_align has usually taken the lag out, about as it does here.
    timing, (first, second) = LagEstimate(), keyframes[model.context : model.context + 2]
    timing.add(correlations(Evidence(first.image, second.image, 0, interval, events, second.white)))
    measured = int(np.clip(timing.lag * rng.normal(1, 0.2), -interval // 6, slack)) if rng.random() < 0.85 else 0
    events, examples = replace(events, t=events.t - measured), []
    local = beside and beside.maps(Evidence(first.image, second.image, 0, interval, events, second.white), Shutter())
    for t, each in zip(targets, models, strict=True):
        gain = np.interp(t, times, gains) * np.exp(min(unsteady, 0.008) * rng.normal())
        instant = random_instant(rng, each, keyframes, t)
        flows = _true_flows(scene, (0, interval), instant, model.padded(size))
        maps = (local.at(), local.at(AFTERWARDS * (each.mode == "predict"))) if local else (None, None)
        examples.append(Example(keyframes, events, shoot(t, gain), instant, flows, maps=maps))
    return examples


@dataclass(frozen=True)
class GeneratedScenes:
    """A source that never repeats itself. Each `split` has other scenes."""

    recipe: Recipe
    split: int = 0
    epoch: int = 8192

    def examples(self, index: int, models: Sequence[Model]) -> list[Example]:
        rng = np.random.default_rng([self.recipe.seed, self.split, index])
        if self.recipe.model == "deblur":
            return [generate_blurred(rng, models[0], self.recipe)]
        return generate(rng, models, self.recipe)
