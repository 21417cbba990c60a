"""The MLP's two costly operations, each by the quickest route. Neither records gradients.

On x86, torch leaves both to Intel's MKL. On an AMD core that takes ten times NumPy's time for tanh,
and twice oneDNN's for a product.
"""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

THIN = 8  # columns of a result that is quicker to compute transposed
LONG = 512  # rows from which oneDNN makes up for its overhead
ROUND = 64  # oneDNN compiles and keeps code for each shape, so it gets only multiples of this
# torch offers no public way to oneDNN's float32 product, so we must be able to do without it.
ONEDNN = (
    getattr(torch.ops.mkldnn, "_linear_pointwise", None)
    if torch.backends.cpu.get_cpu_capability() == "AVX512"
    else None
)


def tanh_(x: Tensor) -> Tensor:
    if not x.is_cpu or torch.compiler.is_compiling():
        return x.tanh_()
    array = x.numpy()
    np.tanh(array, out=array)
    return x


def product(a: Tensor, b: Tensor) -> Tensor:
    """As `torch.bmm`."""
    if not a.is_cpu or torch.compiler.is_compiling():
        return torch.bmm(a, b)
    members, rows, inner = a.shape
    if ONEDNN and rows >= LONG and not rows % ROUND and inner > THIN:
        each = [ONEDNN(a[i], b[i].T, None, "none", [], "") for i in range(members)]
        return torch.stack(each) if members > 1 else each[0][None]
    return torch.bmm(b.mT, a.mT).mT if b.shape[2] <= THIN else torch.bmm(a, b)
