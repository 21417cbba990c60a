"""Stretched actions: fine near 0, far-reaching, and able to land on a bound."""

import numpy as np
import pytest
from gymnasium.spaces import Box
from hypothesis import given
from hypothesis import strategies as st

from runner.environments.spaces.actions import ActionCodec
from runner.environments.spaces.declared import read_space

SHARES = np.linspace(0, 1, 2001, dtype=np.float32)[:, None]
lows = st.sampled_from([-np.inf, -1e9, -300.0, -1.0, 0.0, 0.25])
highs = st.sampled_from([0.5, 10.0, 4e3, 1e12, np.inf])


def codec_of(low, high, dtype=np.float64):
    return ActionCodec(read_space(Box(low, high, (1,), dtype), "action_space"))


@given(lows, highs, st.floats(0.3, 0.45), st.booleans())
def test_unscale_finds_the_row_of_an_action(low, high, action, stretched):
    codec = codec_of(low, high)
    row = codec.scalings[stretched].unscale(np.array([[action]]))
    assert codec.scale(row, stretched).item() == pytest.approx(action, rel=1e-3)


@given(lows, highs)
def test_every_bound_is_played_exactly_and_order_is_kept(low, high):
    codec = codec_of(low, high)
    rows = SHARES if codec.layout.bounded[0] else 6 * SHARES - 3
    values = codec.scale(rows, stretched=True).ravel()
    assert (np.diff(values) >= 0).all() or (np.diff(values) <= 0).all()
    for bound in filter(np.isfinite, (low, high)):
        assert 0.02 < (values == bound).mean() < 0.3


def test_small_bounds_are_spread_evenly():
    values = codec_of(0, 10).scale(np.array([[0.25], [0.5], [0.75]]), stretched=True)
    assert values.ravel() == pytest.approx([2.3, 5, 7.7])


def test_roomy_bounds_leave_room_for_small_actions_and_for_large_ones():
    sizes = abs(codec_of(-1e4, 1e4).scale(SHARES, stretched=True))
    assert (sizes < 1).mean() > 0.04
    assert (sizes > 1000).mean() > 0.5


def test_without_bounds_it_is_sinh():
    rows = np.array([[-2.0], [0.0], [1e-3], [7.4]])
    assert codec_of(-np.inf, np.inf).scale(rows, stretched=True) == pytest.approx(np.sinh(rows))


def test_whole_numbers_of_a_small_range_keep_equal_shares():
    codec = codec_of(2, 5, np.int64)
    assert np.array_equal(codec.scale(SHARES, stretched=True), codec.scale(SHARES))


def test_the_largest_of_many_whole_numbers_has_room():
    assert (codec_of(0, 10**5, np.int64).scale(SHARES, stretched=True) == 10**5).mean() > 0.02
