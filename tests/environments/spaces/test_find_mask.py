"""Where an action mask is looked for, and in which order."""

import pytest

from runner.environments.spaces.masks import MaskMethod, find_mask, offered_masks

BY_AGENT = MaskMethod(lambda agent: f"method for {agent}", takes_agent=True)


def test_the_order_is_observation_info_shared_info_method():
    shared = {"legal": {"a": "shared", "b": "another's"}}
    masks = offered_masks("legal", {"legal": "observed"}, {"legal": "info"}, shared, BY_AGENT, "a")
    assert list(masks) == ["observed", "info", "shared", "method for a"]


@pytest.mark.parametrize(
    ("observation", "info", "mask"),
    [
        ({"legal": [1, 0]}, {"legal": [0, 1]}, [1, 0]),
        ({"legal": None}, {"legal": [0, 1]}, [0, 1]),
        ([0.5], {"legal": [0, 1]}, [0, 1]),
        ([0.5], None, None),
        ({"action_mask": [1, 0]}, {}, None),
    ],
)
def test_an_observation_and_an_info_are_enough(observation, info, mask):
    assert find_mask("legal", observation, info) == mask


def test_the_method_is_not_called_once_a_mask_is_found():
    method = MaskMethod(pytest.fail, takes_agent=True)
    assert find_mask("legal", [0.5], {"legal": [1]}, {}, method, "a") == [1]


def test_a_method_for_all_agents_is_asked_once_a_step():
    answers = iter([{"a": [1, 0], "b": [0, 1]}])
    method = MaskMethod(lambda: next(answers), takes_agent=False).for_one_step()
    assert [find_mask("legal", 0, {}, {}, method, agent) for agent in "ab"] == [[1, 0], [0, 1]]
