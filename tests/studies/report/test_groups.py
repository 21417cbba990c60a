from pathlib import Path

import pytest

from runner.studies.report.groups import group_runs
from runner.studies.report.runs import Run


def labels(*configs):
    return [group.label for group in group_runs([Run(Path(), config=c) for c in configs])]


@pytest.mark.parametrize("key", ["seed", "resources", "checkpoint", "check", "objective"])
def test_what_does_not_split_a_group(key):
    assert labels({key: 1, "policy": {"lr": 1}}, {key: 2, "policy": {"lr": 1.0}}) == ["all runs"]


def test_labels_hold_only_what_differs_and_sort_by_value():
    configs = [{"policy": {"lr": lr, "epochs": 4}} for lr in (0.001, 10, 1e-5, 9)]
    assert labels(*configs) == [f"policy.lr={lr}" for lr in ("1e-05", "0.001", "9", "10")]


def test_a_name_is_the_label_and_never_merges_different_settings():
    configs = [{"name": name, "policy": {"lr": lr}} for name, lr in [("a", 1), ("a", 2), ("b", 3)]]
    assert labels(*configs) == ["a, policy.lr=1", "a, policy.lr=2", "b"]


def test_different_envs_are_told_apart_without_listing_their_options():
    assert labels(
        {"env": {"_target_": "envs.auction.Auction", "units": 3, "rounds": 1, "reserve": 0}},
        {"env": {"_target_": "envs.auction.Auction", "units": 4, "rounds": 1, "reserve": 0}},
        {"env": {"_target_": "my/game.py:make", "size": 8, "walls": True}},
    ) == ["env=Auction, env.units=3", "env=Auction, env.units=4", "env=game.make"]


def test_a_mapping_is_labelled_by_its_kind():
    assert labels(
        {"mapping": {"kind": "rules", "rules": {"low": "bidder_0"}}, "policy": {"lr": 1}},
        {"mapping": {"kind": "shared", "rules": {}}, "policy": {"lr": 2}},
    ) == ["mapping=rules, policy.lr=1", "mapping=shared, policy.lr=2"]


def test_an_option_that_one_group_lacks():
    assert labels({"policies": {}}, {"policies": {"left": {"lr": 0.1}}}) == [
        "policies.left.lr=0.1",
        "policies.left.lr=unset",
    ]


def test_the_order_of_wrappers_matters():
    a, b = {"_target_": "m.A"}, {"_target_": "m.B"}
    found = labels({"wrappers": {"a": a, "b": b}}, {"wrappers": {"b": b, "a": a}})
    assert found == ["wrappers=[a,b]", "wrappers=[b,a]"]


def test_labels_stay_distinct_when_shortening_makes_them_equal():
    found = labels({"env": {"_target_": "old.Game"}}, {"env": {"_target_": "new.Game"}})
    assert found == ["env=Game", "env=Game (2)"]


def test_how_often_a_run_evaluated_does_not_split_a_group():
    assert labels({"eval": {"every": None}}, {"eval": {"every": 100}}) == ["all runs"]
