import gymnasium.spaces
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Text, Tuple
from hypothesis import given
from hypothesis import strategies as st
from space_strategies import nested_spaces

from runner.core.findings import Fault
from runner.core.space import Space
from runner.environments.spaces.actions import ActionCodec
from runner.environments.spaces.declared import infer_space, read_space
from runner.environments.spaces.masks import check_masks, take_mask
from runner.environments.spaces.observations import ObservationCodec


def observation_codec(space):
    return ObservationCodec(read_space(space, "observation_space"), True, [("action_mask",)])


def action_codec(space):
    return ActionCodec(read_space(space, "action_space"))


def encode(space, observations):
    """What a network would see, and the findings."""
    codec, found = observation_codec(space), []
    fast = codec.take(observations)
    blocks = [fast] if fast else [codec.take_one(o, found.append) for o in observations]
    rows = codec.pack(blocks, len(observations), lambda finding, row: found.append(finding))
    return codec.layout.dense(*rows), found


def samples(space, count=4):
    space.seed(0)
    return [space.sample() for _ in range(count)]


def mapped(value, leaf=lambda x: x, order=1):
    if isinstance(value, dict):
        return {key: mapped(value[key], leaf, order) for key in list(value)[::order]}
    return tuple(mapped(v, leaf, order) for v in value) if isinstance(value, tuple) else leaf(value)


@given(nested_spaces)
def test_features_are_gymnasiums_flattening_in_some_fixed_order(space):
    observations = samples(space)
    dense, found = encode(space, observations)
    theirs = np.array([gymnasium.spaces.flatten(space, o) for o in observations], np.float32)
    assert found == []
    assert sorted(map(tuple, dense.astype(np.float32).T.tolist())) == sorted(
        map(tuple, theirs.T.tolist())
    )


@given(nested_spaces)
def test_key_order_and_python_lists_change_nothing(space):
    observations = samples(space)
    other = [mapped(o, lambda x: np.asarray(x).tolist(), order=-1) for o in observations]
    assert np.array_equal(encode(space, other)[0], encode(space, observations)[0])


def test_the_order_in_which_a_dict_is_declared_changes_nothing():
    parts, seen = [("b", Box(0, 9, (1,))), ("a", Box(0, 9, (1,)))], [{"a": [1], "b": [2]}]
    assert encode(Dict(parts), seen)[0].tolist() == [[1, 2]]
    assert encode(Dict(parts[::-1]), seen)[0].tolist() == [[1, 2]]


@given(nested_spaces)
def test_both_paths_copy_on_receipt(space):
    codec, seen = observation_codec(space), mapped(samples(space)[0], np.array)
    expected = encode(space, [seen])[0]
    blocks = [codec.take([seen]), codec.take_one(seen, pytest.fail)]
    mapped(seen, lambda array: array.fill(77))
    for block in blocks:
        assert np.array_equal(codec.layout.dense(*codec.pack([block], 1, pytest.fail)), expected)


@given(nested_spaces, st.sampled_from([None, 0.0, 1.0, -1e4, 1e4]), st.booleans())
def test_every_action_is_inside_its_space(space, extreme, stretched):
    codec = action_codec(space)
    rows = codec.layout.random(np.ones((6, codec.layout.flags), bool), np.random.default_rng(0))
    if extreme is not None:
        rows[:, len(codec.layout.choices) :] = extreme
    for action in codec.unpack(codec.scale(rows, stretched)):
        assert space.contains(action)
        assert codec.pack(action) is not None


@pytest.mark.filterwarnings("ignore:.*Casting input")
@given(nested_spaces)
def test_a_space_prints_as_code_that_builds_it(space):
    built = eval(str(read_space(space, "space")), {"np": np, **vars(gymnasium.spaces)})
    assert all(built.contains(sample) for sample in samples(space))


def test_each_whole_number_of_an_integer_box_gets_an_equal_share():
    codec = action_codec(Box(2, 5, (1,), np.int64))
    rows = np.linspace(0, 1, 400, dtype=np.float32)[:, None]
    assert np.bincount(np.ravel([*codec.unpack(codec.scale(rows))])).tolist() == [0, 0, *[100] * 4]


@pytest.mark.parametrize(
    ("space", "seen", "code", "level", "features"),
    [
        (Box(0, 1, (2,), np.uint8), [0.25, 1], "fractions", "repair", [0.25, 1]),
        (Box(0, 9, (2,)), [[3, 4]], "reshaped", "repair", [3, 4]),
        (Box(0, 9, (1,)), 3, "reshaped", "repair", [3]),
        (Box(0, 1, (2,)), [7, -2], "out-of-bounds", "warning", [7, -2]),
        (Box(-np.inf, np.inf, (2,)), [0, np.inf], "not-finite", "error", None),
        (Box(0, 1, (2,)), [np.nan, 0], "not-finite", "error", None),
        (Discrete(3, start=1), 0, "bad-category", "error", None),
        (Discrete(3), 0.5, "bad-category", "error", None),
        (Box(0, 255, (8, 8), np.uint8), np.full((8, 8), 0.5), "not-bytes", "error", None),
        (Box(0, 1, (2, 3)), np.zeros((3, 2)), "space-mismatch", "error", None),
        (Box(0, 1, (1,)), "one", "space-mismatch", "error", None),
        (Dict(a=Discrete(2)), {"a": 0, "b": 1}, "space-mismatch", "error", None),
        (Tuple([Discrete(2)] * 2), (0,), "space-mismatch", "error", None),
    ],
)
def test_what_is_said_about_an_odd_observation(space, seen, code, level, features):
    dense, found = encode(space, [seen])
    assert {(finding.code, finding.level) for finding in found} == {(code, level)}
    assert features is None or dense[0].tolist() == features


@pytest.mark.parametrize(
    ("space", "odd", "rows_reported"),
    [
        (Box(0, 1, (1,)), [7], [0, 1]),
        (Box(0, 1, (1,), np.int64), [0.5], [0, 1]),
        (Box(0, 1, (1,)), [np.nan], [0, 1, 0, 1]),
        (Discrete(2), 0.5, [0, 1, 0, 1]),
    ],
)
def test_only_errors_are_reported_again_in_a_later_batch(space, odd, rows_reported):
    codec, rows = observation_codec(space), []
    for _ in range(2):
        codec.pack([codec.take([odd, odd])], 2, lambda finding, row: rows.append(row))
    assert rows == rows_reported


def test_a_mismatch_names_the_key():
    space = Dict(cars=Tuple([Discrete(2), Box(0, 1, (8,))]))
    (finding,) = encode(space, [{"cars": (0, np.zeros(9))}])[1]
    assert finding.key == 'observation["cars"][1]'
    assert (finding.expected, finding.got) == ("shape (8,)", "shape (9,)")


def test_other_spaces_are_refused_with_a_way_forward():
    with pytest.raises(Fault) as refusal:
        read_space(Dict(odd=Text(5)), "observation_space")
    (finding,) = refusal.value.findings
    assert finding.key == 'observation_space["odd"]'
    assert "as numbers" in finding.help


@pytest.mark.parametrize(
    ("space", "mask", "flags"),
    [
        (Discrete(3), [True, False, True], [1, 0, 1]),
        (MultiDiscrete([2, 3]), ([0, 1], [1, 0, 0]), [0, 1, 1, 0, 0]),
        (MultiDiscrete([2, 2]), np.array([[0, 1], [1, 0]]), [0, 1, 1, 0]),
        (Dict(a=Discrete(2), b=Box(0, 1), c=Discrete(2)), {"c": [0, 1]}, [1, 1, 0, 1]),
        (Tuple([Box(0, 1), Discrete(2)]), (None, [1, 0]), [1, 0]),
    ],
)
def test_forms_of_mask(space, mask, flags):
    assert take_mask(action_codec(space), mask, pytest.fail).tolist() == flags


def test_random_play_keeps_to_the_mask():
    layout = action_codec(MultiDiscrete([2, 3])).layout
    rows = layout.random(
        np.tile([False, True, True, False, True], (50, 1)), np.random.default_rng(0)
    )
    assert set(map(tuple, rows.tolist())) == {(1, 0), (1, 2)}


def test_every_choice_needs_a_legal_value_and_flags_are_flags():
    found, masks = [], np.array([[1, 0, 0, 1], [1, 1, 0, 0], [0, 2, 1, 1]])
    layout = action_codec(MultiBinary(2)).layout
    check_masks(layout, masks, lambda finding, row: found.append((row, finding.code)))
    assert found == [(1, "empty-mask"), (2, "bad-mask")]


def test_an_inferred_space_keeps_what_fits():
    declared = read_space(Dict(kept=Box(0, 5, (1,)), grown=Box(0, 1, (1,))), "space")
    seen = [{"kept": [1.0], "grown": [0.5, 0.5], "new": np.array([True, False])}]
    assert str(infer_space(seen, declared)) == (
        "Dict({'kept': Box(0, 5, (1,), np.float32),"
        " 'grown': Box(-np.inf, np.inf, (2,), np.float32), 'new': MultiBinary(2)})"
    )
    assert infer_space([[1], [1, 2]], None) is None


def test_an_integer_box_without_an_upper_bound_starts_near_its_lower_one():
    codec = ActionCodec(Space("Box", (1,), "int32", (5.0,), (2.0**31 - 1,)))
    rows = np.array([[0.0], [3.0], [1e12]], np.float32)
    assert np.ravel([*codec.unpack(codec.scale(rows))]).tolist() == [5, 8, 2**31 - 1]
