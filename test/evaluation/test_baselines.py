import weakref

import numpy as np

from evfi_ros import Events, Frame
from evfi_ros.evaluation.baselines import Classical


def test_nothing_is_kept_of_an_interval_that_is_done():
    first, second = (Frame(t, np.full((4, 6), t, np.uint8)) for t in (0, 100))
    assert (Classical(first, second, Events.none()).all(25)["blend"] == 25).all()
    kept = weakref.ref(first)
    del first
    assert kept() is None
