"""Hypothesis strategies for Gymnasium spaces, nested to any depth."""

import inspect

import numpy as np
from gymnasium import spaces
from hypothesis import strategies as st

shapes = st.lists(st.integers(1, 3), max_size=3).map(tuple)


@st.composite
def boxes(draw):
    dtype = draw(st.sampled_from([np.float32, np.float64, np.int8, np.uint8, np.int64]))
    if np.dtype(dtype).kind == "f":
        low = draw(st.sampled_from([-np.inf, -1000.1, -1.0, 0.0, 0.1]))
        high = draw(st.sampled_from([0.1, 1.0, 1e6, np.inf]))
    else:
        low = draw(st.integers(0 if dtype == np.uint8 else -5, 3))
        high = low + draw(st.integers(0, 9))
    return spaces.Box(low, high, draw(shapes), dtype)


@st.composite
def multi_discretes(draw):
    shape = draw(st.sampled_from([(1,), (3,), (2, 2)]))
    rng = np.random.default_rng(draw(st.integers(0, 99)))
    counts, start = rng.integers(1, 5, shape), rng.integers(-2, 3, shape)
    takes_start = "start" in inspect.signature(spaces.MultiDiscrete).parameters  # since 0.29
    return (
        spaces.MultiDiscrete(counts, start=start) if takes_start else spaces.MultiDiscrete(counts)
    )


leaves = st.one_of(
    boxes(),
    st.builds(spaces.Discrete, st.integers(1, 6), start=st.integers(-3, 3)),
    multi_discretes(),
    st.sampled_from([1, 4, (2, 3)]).map(spaces.MultiBinary),
)
nested_spaces = st.recursive(
    leaves,
    lambda inner: st.one_of(
        st.lists(inner, min_size=1, max_size=3).map(spaces.Tuple),
        st.dictionaries(st.sampled_from("zyabc"), inner, min_size=1, max_size=3).map(
            lambda parts: spaces.Dict(list(parts.items()))
        ),
    ),
    max_leaves=5,
)
