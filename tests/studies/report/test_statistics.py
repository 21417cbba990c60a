import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from runner.studies.report.statistics import (
    BINS,
    Estimate,
    curve,
    difference,
    estimate,
    verdict,
)


@pytest.mark.parametrize(("confidence", "t"), [(0.95, 2.776445), (0.99, 4.604095)])
def test_the_interval_uses_the_tabled_t_for_four_degrees_of_freedom(confidence, t):
    half = t * math.sqrt(2.5 / 5)  # the sample variance of 1..5 is 2.5
    assert_allclose(estimate([1, 2, 3, 4, 5], confidence), [3, 3 - half, 3 + half], atol=1e-5)


def test_one_seed_has_a_mean_and_no_interval():
    assert_allclose(estimate([7], 0.95), [7, np.nan, np.nan])
    assert_allclose(difference([7], [1, 2, 3], 0.95), [5, np.nan, np.nan])


def test_the_difference_is_welchs_with_unequal_sizes_and_variances():
    ours, theirs = [10, 14, 19, 31], [1.0, 1.5, 2.5, 2.0, 1.0, 4.0]
    expected = stats.ttest_ind(ours, theirs, equal_var=False).confidence_interval(0.9)
    assert_allclose(difference(ours, theirs, 0.9), [16.5, *expected])


def test_a_constant_baseline_adds_no_width():
    half = 4.302653 / math.sqrt(3)  # t for 2 degrees of freedom, and a variance of 1
    assert_allclose(difference([4, 5, 6], [1, 1, 1], 0.95), [4, 4 - half, 4 + half], rtol=1e-6)
    assert difference([3, 3], [1, 1], 0.95) == (2, 2, 2)


@pytest.mark.parametrize(
    ("gap", "seeds", "expected"),
    [
        ((2, 1, 3), 3, "higher"),
        ((-2, -3, -1), 3, "lower"),
        ((2, -1, 5), 30, "cannot tell"),
        ((1e-17, 1e-17, 1e-17), 3, "cannot tell"),
        ((2, 1, 3), 2, "too few seeds"),
    ],
)
def test_verdicts(gap, seeds, expected):
    assert verdict(Estimate(*gap), seeds) == expected


def test_curves_interpolate_between_grids_and_never_extrapolate():
    found = curve([[{100: 0, 300: 4}], [{100: 2, 200: 4, 400: 8}]], 0.95)
    assert found.steps.tolist() == [100, 200, 300, 400]
    assert found.seeds.tolist() == [2, 2, 2, 1]
    assert_allclose(found.mean, [1, 3, 5, 8])
    # The seeds are 2 apart, so the standard error is 1 and the half-width is t itself.
    assert_allclose(found.high - found.mean, [12.706205] * 3 + [np.nan], rtol=1e-6)


def test_a_long_curve_is_averaged_within_bins_and_an_early_end_stays_early():
    zigzag = {steps: steps + 1000 * (-1) ** steps for steps in range(1, 100 * BINS + 1)}
    found = curve([[zigzag], [{s: x for s, x in zigzag.items() if s <= 300}]], 0.95)
    assert (found.bin_width, found.steps.tolist()) == (100, list(range(50, 100 * BINS, 100)))
    assert_allclose(found.mean, found.steps + 0.5)
    assert found.seeds.tolist() == [2] * 3 + [1] * (BINS - 3)
