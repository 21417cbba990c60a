"""Lists in observations: how they are read, encoded, masked and refused."""

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, Sequence
from hypothesis import given
from hypothesis import strategies as st
from space_strategies import nested_spaces

from runner.core.facts import Role
from runner.core.findings import Fault
from runner.core.lists import MOST_ITEMS
from runner.core.space import Pick
from runner.environments.spaces.codecs import Codecs
from runner.environments.spaces.declared import read_space
from runner.environments.spaces.masks import policy_masks, take_mask
from runner.environments.spaces.observations import ObservationCodec
from runner.store import format as stored
from runner.usercode.legacy.old_rllib import Repeated

PAIRS = Sequence(Box(0, 9, (2,)), stack=True)


def encode(codec, observations):
    found = []
    blocks = [codec.take_one(observation, found.append) for observation in observations]
    encoded = codec.pack(blocks, len(blocks), lambda finding, row: found.append((row, finding)))
    return encoded, found


def codec_of(space):
    return ObservationCodec(read_space(space, "observation_space"))


def stacked(items):
    if isinstance(items[0], dict):
        return {key: stacked([item[key] for item in items]) for key in items[0]}
    if isinstance(items[0], tuple):
        return tuple(map(stacked, zip(*items, strict=True)))
    return np.array(items)


@given(nested_spaces, st.booleans(), st.lists(st.integers(0, 4), min_size=1, max_size=4))
def test_an_item_is_encoded_as_it_would_be_alone(item, stack, lengths):
    item.seed(0)
    lists = [[item.sample() for _ in range(length)] for length in lengths]
    shown = [stacked(items) if stack and items else tuple(items) for items in lists]
    space = Dict(inner=Dict(things=Sequence(item, stack=stack)), hour=Discrete(3))
    encoded, found = encode(codec_of(space), [{"inner": {"things": s}, "hour": 2} for s in shown])
    assert found == []
    assert encoded.flat.tolist() == [[2]] * len(lists)
    for (got,), items in zip(encoded.lists, lists, strict=True):
        assert got.tolist() == (encode(codec_of(item), items)[0].flat.tolist() if items else [])


@given(nested_spaces, st.booleans())
def test_what_gymnasium_samples_is_read_and_the_space_is_stored(item, stack):
    space = Sequence(item, stack=stack, seed=0)
    encoded, found = encode(codec_of(space), [space.sample((n, None)) for n in (3, 1)])
    assert (found, [len(items) for (items,) in encoded.lists]) == ([], [3, 1])
    ours = read_space(space, "observation_space")
    assert stored.read_space(stored.write_space(ours)) == ours
    assert read_space(eval(str(ours), vars(gymnasium.spaces) | {"np": np}), "").stacked == stack


def test_a_list_is_copied_before_the_env_reuses_it():
    codec, pairs = codec_of(PAIRS), np.ones((2, 2), np.float32)
    block = codec.take_one(pairs, pytest.fail)
    pairs[:] = 7
    assert codec.pack([block], 1, pytest.fail).lists[0, 0].tolist() == [[1, 1], [1, 1]]


def test_a_bad_item_is_blamed_on_its_own_observation():
    lists = [np.ones((3, 2)), np.array([]), [[1, 1], [np.nan, 1]]]
    ((row, finding),) = encode(codec_of(Dict(jobs=PAIRS)), [{"jobs": x} for x in lists])[1]
    assert (row, finding.code, finding.key) == (2, "not-finite", 'observation["jobs"][i]')


@pytest.mark.parametrize("value", [None, 3.0, "ab", np.ones((2, 3)), {"a": 1}])
def test_what_is_no_list_of_such_items_is_a_mismatch(value):
    assert {finding.code for finding in encode(codec_of(PAIRS), [value])[1]} == {"space-mismatch"}


@pytest.mark.parametrize(
    ("space", "most"), [(PAIRS, MOST_ITEMS), (Repeated(Box(0, 9, (2,)), 3), 3)]
)
def test_a_list_past_its_limit_is_refused_and_not_cut(space, most):
    encoded, found = encode(codec_of(space), [np.ones((most, 2))])
    assert (found, len(encoded.lists[0, 0])) == ([], most)
    (finding,) = encode(codec_of(space), [np.ones((most + 1, 2))])[1]
    assert (finding.code, finding.level) == ("long-list", "error")
    assert f"{most:,}" in finding.expected


@pytest.mark.parametrize(
    ("space", "root"), [(Sequence(Dict(a=PAIRS)), "observation_space"), (PAIRS, "action_space")]
)
def test_lists_of_lists_and_lists_of_actions_are_refused(space, root):
    with pytest.raises(Fault, match="unsupported-space"):
        read_space(space, root)


def test_a_central_critic_sees_a_lists_length_mean_and_largest_values():
    codec = codec_of(Sequence(Dict(size=Box(0, 9, ()), kind=Discrete(2))))
    items = [{"size": 2, "kind": 1}, {"size": 4, "kind": 1}, {"size": 9, "kind": 0}]
    dense = codec.layout.dense(*encode(codec, [items, []])[0])
    assert dense.tolist() == [pytest.approx([3, 5, 1 / 3, 2 / 3, 9, 1, 1]), [0] * 7]


def picking(observation, action, before=0, after=0):
    role = Role(read_space(observation, "observation_space"), read_space(action, "action_space"))
    codecs = Codecs([role], False, "action_mask", Pick("jobs", before, after))
    return codecs.observation[0], codecs.action[0]


def masked(codecs, observation, env_mask=None):
    """The policy's mask, the picked list, and the codes of the findings."""
    (reader, writer), found = codecs, []
    lists = encode(reader, [observation])[0].lists
    masks = [] if env_mask is None else [take_mask(writer, env_mask, found.append)]
    mask = policy_masks(writer, lists, [0] * len(masks), masks, lambda f, row: found.append(f))
    return mask[0], lists[0, 0], [finding.code for finding in found]


@given(
    st.integers(0, 2),
    st.integers(0, 2),
    st.integers(1, 4),
    st.integers(0, 3),
    st.integers(0, 1),
    st.randoms(),
)
def test_each_legal_option_is_the_envs_action_for_it(before, after, length, spare, start, random):
    actions = before + length + spare + after
    codecs = picking(Dict(jobs=PAIRS), Discrete(actions, start=start), before, after)
    flags = np.array([n == before or random.random() < 0.7 for n in range(actions)])
    exists = [n < before + length or n >= actions - after for n in range(actions)]
    for env_mask in (flags, flags[exists]):  # a flag for each action, or for each that exists
        mask, _, found = masked(codecs, {"jobs": np.ones((length, 2))}, env_mask)
        assert found == []
        assert codecs[1].in_declared_order(mask).tolist() == (flags & exists).tolist()
    options = np.arange(before + after + length, dtype=np.float32)[:, None]
    values = [*range(before), *range(actions - after, actions), *range(before, before + length)]
    assert (codecs[1].scale(options)[:, 0] - start).tolist() == values
    assert np.array_equal(codecs[1].unscale(codecs[1].scale(options)), options)


def test_actions_below_zero_are_fixed_so_that_action_i_is_item_i():
    _, codec = picking(Dict(jobs=PAIRS), Discrete(4, start=-1))
    assert codec.scale(np.float32([[0], [1], [3]])).tolist() == [[-1], [0], [2]]


@pytest.mark.parametrize(
    ("length", "env_mask", "code"),
    [
        (0, None, "empty-mask"),
        (2, [0, 0, 1], "empty-mask"),
        (4, None, "long-list"),
        (2, [1], "bad-mask"),
        (2, [1, 2, 0], "bad-mask"),
    ],
)
def test_a_pick_that_cannot_be_made_is_refused(length, env_mask, code):
    codecs = picking(Dict(jobs=PAIRS), Discrete(3))
    assert masked(codecs, {"jobs": np.ones((length, 2))}, env_mask)[2] == [code]


def test_padding_is_the_masked_zeros_at_the_end_and_the_layout_is_the_lists():
    codecs = picking(Dict(jobs=Box(0, 9, (5, 2)), action_mask=MultiBinary(5)), Discrete(5))
    rows, flags = [[1, 1], [0, 0], [2, 2], [0, 0], [0, 0]], [1, 1, 0, 0, 0]
    assert masked(codecs, {"jobs": rows, "action_mask": flags}, flags)[1].tolist() == rows[:3]
    flags[3] = 1
    assert masked(codecs, {"jobs": rows, "action_mask": flags}, flags)[1].tolist() == rows[:4]
    as_list = picking(Dict(jobs=PAIRS), Discrete(50))
    assert [codec.layout for codec in codecs] == [codec.layout for codec in as_list]
