"""PTT opens its step cap by how long the ladder's links have been lasting."""

import pytest
from ranks import events, train

from ptt_dist.training.methods import pacing
from ptt_dist.training.settings import Settings


@pytest.mark.parametrize(
    ("span", "settings", "factor"),
    [
        (0, {}, 0.25),
        (150, {}, 0.5),
        (450, {}, 1.5),
        (10_000, {}, 2),
        (0, {"updates": 1000}, 0.5),
        (0, {"updates": 500}, 1),
        (0, {"updates": 30}, 1),
        (0, {"pace_updates": 0}, 1),
        (10_000, {"pace_updates": 0}, 1),
    ],
)
def test_the_factor(span, settings, factor):
    assert pacing.pace(span, Settings(**settings)) == factor


def test_a_paced_run_crosses_its_first_links_more_slowly(tmp_path, monkeypatch):
    monkeypatch.setattr(pacing, "SHORT_RUN", 1)
    paced, plain = (train(tmp_path / str(pace), pace_updates=pace) for pace in (300, 0))
    assert len(events(paced.path, "rung")) < len(events(plain.path, "rung"))
