import cv2
import numpy as np
import pytest

from evfi_ros.evaluation.baselines import signed_sum
from evfi_ros.simulation.event_camera import EventCamera, EventSensor
from evfi_ros.simulation.frame_camera import FrameSensor
from evfi_ros.simulation.rig import Rig
from evfi_ros.simulation.showcase import showcase_scene

from support.clips import MS

IDEAL = {
    "mismatch": 0,
    "bandwidth": 1e7,
    "refractory": 0,
    "noise_rate": 0,
    "hot_pixels": 0,
    "dark": 1e-9,
    "threshold": 0.2,
}
SIZE = (40, 30)


def ramp(log_change=2.0, **faults):
    """Return the events of a picture whose log brightness rises evenly for 100 ms."""
    camera = EventCamera(EventSensor(**IDEAL | faults), SIZE, np.random.default_rng(0))
    light = 0.1 * np.exp(np.linspace(0, log_change, 21, dtype=np.float32))
    return camera.watch(light[:, None, None] * np.ones(SIZE[::-1], np.float32), np.arange(21) * 5 * MS)


@pytest.mark.parametrize("change", [2.0, -1.0])
def test_ideal_events_add_up_to_the_change(change):
    events = ramp(change)
    assert np.abs(0.2 * signed_sum(events, SIZE) - change).max() <= 0.2 + 1e-6
    own = events.t[(events.x == 3) & (events.y == 4)]
    np.testing.assert_allclose(np.diff(own), 100 * MS * 0.2 / abs(change), rtol=0.01)
    assert (np.diff(events.t) >= 0).all()


def test_each_fault_has_its_effect():
    assert signed_sum(ramp(mismatch=0.2), SIZE).std() > 3 * signed_sum(ramp(), SIZE).std()
    assert ramp(bandwidth=30).t[:1200].mean() > ramp().t[:1200].mean() + 5 * MS
    blind = ramp(refractory=0.02)
    assert np.diff(blind.t[(blind.x == 3) & (blind.y == 4)]).min() >= 20 * MS
    assert len(ramp(0, noise_rate=10)) == pytest.approx(1200, rel=0.1)
    hot = np.abs(signed_sum(ramp(0, hot_pixels=0.01, hot_rate=1000), SIZE))
    assert 4 < np.count_nonzero(hot) == np.count_nonzero(hot > 60) < 25


def test_a_long_exposure_blurs_and_noise_has_its_size():
    def frame(**sensor):
        return (
            Rig(showcase_scene((96, 64)), EventSensor(), FrameSensor(**sensor), np.random.default_rng(0))
            .frame(0)
            .image.astype(float)
        )

    sharp = frame(frame_noise=0)
    assert np.abs(np.diff(frame(frame_noise=0, exposure=0.2))).mean() < 0.8 * np.abs(np.diff(sharp)).mean()
    assert (frame(frame_noise=4) - sharp).std() == pytest.approx(4, rel=0.2)


def test_the_known_geometry_is_what_the_pictures_show():
    scene = showcase_scene((346, 260))
    before, after = scene.render(np.array([0.1, 0.13]))
    points = np.indices((260, 346))[::-1].reshape(2, -1).T.astype(float)
    there = scene.follow(points, 0.1, np.array([0.13])).reshape(260, 346, 2).astype(np.float32)
    assert (
        np.abs(cv2.remap(after, there, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE) - before).mean()
        < 0.3 * np.abs(after - before).mean()
    )
