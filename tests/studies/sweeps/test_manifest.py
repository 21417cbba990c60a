"""Which jobs of a sweep are the same, and what their folders are called."""

import pytest

from runner import Fault
from runner.studies.sweeps.manifest import Manifest, PlannedJob, job_name


@pytest.fixture
def add(tmp_path):
    """Adds jobs to one sweep as a new command would, and returns their names."""

    def adding(swept, *jobs):
        manifest = Manifest(tmp_path)
        names = manifest.add(swept, jobs)
        manifest.write(None)
        return names

    return adding


def job(overrides, variables=None, **config):
    return PlannedJob(overrides.split(), config, "", variables or {}, "")


def test_names_hold_what_varies_and_nothing_that_a_shell_or_path_minds():
    both = ["policy.lr", "policies.a.lr", "model", "seed"]
    typed = ["++policy.lr=0.1", "++policies.a.lr=0.2", "model=gru", "++seed=3", "++name=x"]
    assert job_name(typed, both) == "policy.lr-0.1_policies.a.lr-0.2_model-gru_seed-3"
    assert job_name(['env._target_="a.B"'], ["env._target_"]) == "target-a.B"
    odd = [job_name([f"x={value}"], ["x"]) for value in ("[1,2]", "[1 2]", '"../../a=b"')]
    assert len(set(odd)) == 3 and not set("".join(odd)) & set('[]=,/ "')


def test_names_differ_in_more_than_case(add):
    first, second = add(["name"], job("name=a", name="a"), job("name=A", name="A"))
    assert first == "name-a" != second.casefold()


def test_a_changed_config_does_not_pass_for_a_listed_job(add):
    add([], job("policy=mine seed=0", policy={"gamma": 0.1}))
    with pytest.raises(Fault, match="another config"):
        add([], job("policy=mine seed=0", policy={"gamma": 0.3}))


def test_other_variables_make_another_job(add):
    def names(price, seeds):
        return add([], *(job(f"seed={seed}", {"PRICE": price}, seed=seed) for seed in seeds))

    for _ in range(2):
        assert names("1", [0, 1]) == ["seed-0", "seed-1"]
        assert names("7", [1, 2]) == ["seed-1_v2", "seed-2"]


def test_wrappers_in_another_order_are_another_job(add):
    jobs = [
        job(f"wrappers={order}", wrappers={name: {} for name in order}) for order in ("ab", "ba")
    ]
    assert add(["wrappers"], *jobs) == ["wrappers-ab", "wrappers-ba"]


def test_seeds_and_settings_can_be_added_later(add):
    def at(size, seed, more="", **config):
        return job(f"env.size={size} seed={seed} {more}", env={"size": size}, seed=seed, **config)

    assert add(["env.size"], at(1, 0), at(2, 0)) == ["size-1_seed-0", "size-2_seed-0"]
    assert add(["seed"], at(1, 0), at(1, 1)) == ["size-1_seed-0", "size-1_seed-1"]
    assert add([], at(1, 0, "model=gru", model={"kind": "gru"})) == ["size-1_model-gru_seed-0"]
