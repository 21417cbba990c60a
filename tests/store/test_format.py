"""What keeps a change of our settings or names from changing what stored runs mean."""

import json
import shutil

import yaml
from support import TESTS

import runner
from runner.store import format


def dotted_keys(section, prefix=""):
    for key, value in section.items():
        yield prefix + key
        if isinstance(value, dict):
            yield from dotted_keys(value, f"{prefix}{key}.")


def test_every_setting_says_what_a_run_that_lacks_it_gets():
    defaults = yaml.safe_load((TESTS.parent / "conf" / "config.yaml").read_text(encoding="utf-8"))
    del defaults["defaults"], defaults["hydra"]
    assert set(dotted_keys(format.SETTINGS_WHEN_ABSENT)) == set(dotted_keys(defaults))


def test_a_plan_from_before_a_model_setting_is_read(tmp_path, capsys):
    folder = shutil.copytree(TESTS / "fixtures" / "format_1" / "batched", tmp_path / "run")
    before = runner.evaluate(folder).metrics
    plan = json.loads((folder / "plan.json").read_text(encoding="utf-8"))
    for policy in plan["policies"].values():
        del policy["model"]["activation"], policy["model"]["agent_id"]
    (folder / "plan.json").write_text(json.dumps(plan), encoding="utf-8")
    assert runner.load(folder).policies == ["bidder_0", "bidder_1"]
    assert runner.evaluate(folder).metrics == before
    runner.check(
        None, ["env.bidders=2", "model.hidden=[4]", "model.memory=2", f"policy.load={folder}"]
    )
    assert "loaded-model" not in capsys.readouterr().out
