"""From infos and attributes to tags, with known values."""

from datetime import timedelta
from fractions import Fraction
from types import SimpleNamespace

import numpy as np
import pytest
from signal_envs import Lone, Pair
from support import plan, play, trainer_with_copies

from runner.environments.vector.metrics import MOST_METRICS


def tags(env, *overrides):
    """The `env/` tags after two episodes in each of two copies, and the plan's findings."""
    resolved = plan(env, "policy.script=random", *overrides)
    means = play(trainer_with_copies(resolved, 2), 8).totals.means()
    return {tag[4:]: value for tag, value in means.items() if tag[:4] == "env/"}, resolved.findings


class Counting(Lone):
    def info(self):
        self.yard = SimpleNamespace(stock={"steel": 10 * self.round})
        return {"round": self.round}


def test_every_number_in_info_is_logged_unasked():
    class Chatty(Lone):
        def info(self):
            numbers = {"round": self.round, "late": self.round > 2, "boxed": np.array([2.5])}
            others = {"text": "a", "list": [1], "array": np.ones(2), "action_mask": [1, 1, 1]}
            rare = {"bonus": 7} if self.round == 2 else {"at_reset": 1} if not self.round else {}
            return {**numbers, **others, **rare, "yard": {"fill": np.float32(0.5)}, "nan": np.nan}

    logged, (warning, notice) = tags(Chatty)
    assert (warning.code, warning.key) == ("metric-not-finite", "nan")
    assert logged == {"round": 2.5, "late": 0.5, "boxed": 2.5, "bonus": 7, "yard/fill": 0.5}
    assert "text, list, array" in notice.message
    assert "+metrics.round.reduce=last" in notice.help


@pytest.mark.parametrize(
    ("reduce", "value"), [("last", 4), ("sum", 10), ("mean", 2.5), ("min", 1), ("max", 4)]
)
def test_a_rule_replaces_the_tag_of_its_name(reduce, value):
    assert tags(Counting, f"+metrics.round.reduce={reduce}") == ({"round": value}, ())


def test_rules_rename_keys_and_read_attributes():
    rules = ["+metrics.end={info:round,reduce:last}", "+metrics.steel.attribute=yard.stock.steel"]
    assert tags(Counting, *rules)[0] == {"end": 4, "round": 2.5, "steel": 25}


def test_policies_get_their_own_tags_only_where_they_differ():
    class Reporting(Pair):
        def infos(self):
            south = {"load": 3, "same": 5} if self.round % 2 else {"same": 5}
            return {"north": {"load": 1, "same": 5}, "south": south, "weather": 9}

    assert tags(Reporting)[0] == {
        "load": 1.5,  # the steps' means are 2, 1, 2, 1
        "load/north": 1,
        "load/south": 3,
        "same": 5,
        "weather": 9,
    }


def test_the_number_of_tags_is_capped():
    class Flooding(Lone):
        def info(self):
            return {f"order_{number}": 1 for number in range(MOST_METRICS + 50)} | {"late": 1}

    logged, (notice,) = tags(Flooding)
    assert len(logged) == MOST_METRICS + 1 and "late" in logged
    assert "order_200 and later ones like it" in notice.message


def test_odd_values_are_passed_over_without_a_call_of_their_methods():
    class Touchy:
        def fail(self, *args, **kwargs):
            pytest.fail("a method of the env's object was called")

        __float__ = __array__ = __len__ = __iter__ = __deepcopy__ = detach = fail

    class Odd(Lone):
        def info(self):
            durations = {"numpy": np.timedelta64(3, "m"), "python": timedelta(seconds=1)}
            numbers = {"file_\udce9": 1, (1, 2): 2, "exact": Fraction(1, 4), "huge": 2**1100}
            return {**durations, **numbers, "own": Touchy(), "valid_moves": Touchy()}

    logged, findings = tags(Odd)
    assert logged == {"file_\\udce9": 1, "(1, 2)": 2, "exact": 0.25}
    assert [f.key for f in findings if f.code == "metric-not-finite"] == ["huge"]
