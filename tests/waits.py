"""A count of host synchronisations, for machines that have no GPU to wait for."""

import torch


class Waits(torch.overrides.TorchFunctionMode):
    """Counts the calls that would wait for a GPU."""

    count = 0
    NAMES = ("cpu", "item", "tolist", "nonzero", "__bool__", "__float__", "__int__", "new_tensor")

    def __torch_function__(self, function, types, args=(), kwargs=None):
        self.count += function.__name__ in self.NAMES
        return function(*args, **(kwargs or {}))
