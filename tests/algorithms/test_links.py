import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from runner.core.batch import OPEN, TERMINAL
from runner.core.links import chunks, gae


def test_gae_follows_two_interleaved_trajectories_and_tells_their_endings_apart():
    # Batch 0, 2 end in a termination. Batch 1, 3 are truncated, and row 4 holds the final value.
    advantage = gae(
        reward=np.array([1.0, 2.0, 4.0, 0.0, 0.0]),
        value=np.array([3.0, 1.0, 2.0, 6.0, 10.0]),
        following=np.array([2, 3, TERMINAL, 4, OPEN]),
        gamma=0.5,
        lam=0.8,
    )
    # row 2: 4 - 2 = 2                    row 0: (1 + 0.5 * 2 - 3) + 0.4 * 2 = -0.2
    # row 3: 0 + 0.5 * 10 - 6 = -1        row 1: (2 + 0.5 * 6 - 1) + 0.4 * -1 = 3.6
    assert_allclose(advantage, [-0.2, 3.6, 2.0, -1.0, 0.0])


def test_a_row_truncated_without_a_final_observation_bootstraps_from_itself():
    advantage = gae(np.array([0.0, 1.0]), np.array([2.0, 4.0]), np.array([1, 1]), 0.5, 1.0)
    # row 1: 1 + 0.5 * 4 - 4 = -1         row 0: (0 + 0.5 * 4 - 2) + 0.5 * -1 = -0.5
    assert_allclose(advantage, [-0.5, -1.0])


@st.composite
def tables(draw):
    """Lives of random lengths and endings, with their rows in random places."""
    lengths = draw(st.lists(st.integers(1, 12), min_size=1, max_size=5))
    places = draw(st.permutations(range(sum(lengths))))
    lengths = np.split(np.array(places), np.cumsum(lengths)[:-1])
    following = np.empty(len(places), int)
    for life in lengths:
        following[life] = [*life[1:], draw(st.sampled_from([TERMINAL, OPEN, int(life[-1])]))]
    return lengths, following


@given(tables(), st.floats(0, 1), st.floats(0, 1))
def test_gae_equals_a_plain_backward_loop(table, gamma, lam):
    lengths, following = table
    reward, value = np.random.default_rng(0).normal(size=(2, len(following)))
    expected = np.zeros(len(following))
    for life in lengths:
        carried = 0.0
        for row in life[::-1]:
            if following[row] != OPEN:
                ahead = 0.0 if following[row] == TERMINAL else value[following[row]]
                carried = reward[row] + gamma * ahead - value[row] + gamma * lam * carried
                expected[row] = carried
    assert_allclose(gae(reward, value, following, gamma, lam), expected, atol=1e-9)


@given(tables(), st.integers(1, 5))
def test_chunks_cut_each_life_into_runs_and_leave_out_open_rows(table, length):
    lengths, following = table
    expected = []
    for life in lengths:
        trained = [int(row) for row in life if following[row] != OPEN]
        expected += [trained[i : i + length] for i in range(0, len(trained), length)]
    found = [[int(row) for row in chunk if row >= 0] for chunk in chunks(following, length)]
    assert sorted(found) == sorted(expected)
