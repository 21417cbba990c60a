import pytest
import torch
from torch.testing import assert_close

from runner.policies import kernels


@pytest.mark.parametrize("members", [1, 3])
@pytest.mark.parametrize("rows", [1, 100, kernels.LONG, kernels.LONG + 1])
@pytest.mark.parametrize(("inner", "columns"), [(1, 16), (16, 16), (16, 2), (20, 1)])
def test_every_route_gives_the_product(members, rows, inner, columns):
    draw = torch.Generator().manual_seed(0)
    a = torch.randn(members, rows, inner, generator=draw)
    b = torch.randn(members, inner, columns, generator=draw)
    wanted = (a.double() @ b.double()).float()
    for left, right in ((a, b), (a.mT.contiguous().mT, b.mT.contiguous().mT)):
        assert_close(kernels.product(left, right), wanted)


def test_tanh_works_in_place_on_any_layout():
    x = torch.linspace(-20, 20, 60).reshape(1, 20, 3).mT
    wanted = x.tanh()
    assert kernels.tanh_(x) is x
    assert_close(x, wanted)
