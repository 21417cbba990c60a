import pytest

from runner.config.ranges import grid
from runner.core.findings import Fault


def test_a_huge_grid_of_evaluations_is_refused_before_it_is_listed():
    assert len(grid(["+env.a=range(100)", "+env.b=range(100)", "name=x"])) == 10_000
    with pytest.raises(Fault, match="1,000,000 combinations"):
        grid(["+env.a=range(1000)", "+env.b=range(1000)"])
