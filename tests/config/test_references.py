"""What a config keeps of ${oc.env:...} and of Hydra's folders, and what users' code is given."""

import functools
import os

import pytest
from omegaconf import OmegaConf

from runner import Fault
from runner.config.compose import Composer
from runner.config.objects import Objects
from runner.config.stored_config import reopen
from runner.core.schema import typed
from runner.core.secrets import concealed
from runner.store import yaml_files
from runner.store.folder import RunFolder
from runner.usercode import calls
from runner.usercode.config_dict import WatchedContext
from runner.usercode.project import Project
from runner.usercode.references import revealed

KEY = "made-up/${x}'7f\\3a"


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, value in {"KEY": KEY, "N": "3", "LEVEL": "low"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.delenv("UNSET", raising=False)
    (tmp_path / "conf" / "env").mkdir(parents=True)
    return tmp_path


def command(lines, *overrides, target="builtins.dict"):
    with open("conf/env/mine.yaml", "w", encoding="utf-8") as file:
        file.write(f"_target_: {target}\n{lines}\n")
    return Composer.here(None, None).command(["env=mine", *overrides], Objects())


def given(config, project=None):
    """The arguments that the env gets."""
    with (project or Project.here()).active(config) as located:
        return calls.invoke(typed(located).env)


@pytest.mark.parametrize(
    ("lines", "stored", "value"),
    [
        ("x: ${oc.env:KEY}", "${oc.env:KEY}", KEY),
        ("x: ${oc.env:KEY,other}", "${oc.env:KEY}", KEY),
        ("x: ${oc.env:UNSET,other}", "other", "other"),
        ("x: u:${oc.env:KEY}@${seed}", "u:${oc.env:KEY}@0", f"u:{KEY}@0"),
        ("y: ${oc.env:KEY}\nx: a${env.y}", "a${oc.env:KEY}", f"a{KEY}"),
        ("x: ${oc.select:nothing,${oc.env:KEY}}", "${oc.env:KEY}", KEY),
        ("x: ${oc.decode:${oc.env:N}}", "${oc.decode:${oc.env:N}}", 3),
        ("x: ${oc.decode:'[${oc.env:N},1]'}", "${oc.decode:'[${oc.env:N},1]'}", [3, 1]),
        ("x: [{a: '${oc.env:N}'}]", [{"a": "${oc.env:N}"}], [{"a": "3"}]),
        ("t: {low: '${oc.env:KEY}'}\nx: ${env.t.${oc.env:LEVEL}}", "${oc.env:KEY}", KEY),
        (r"x: C:\\${oc.env:N}\a \${b}", r"C:\\${oc.env:N}\a \${b}", r"C:\3\a ${b}"),
        (r"x: \${oc.env:KEY}", r"\${oc.env:KEY}", "${oc.env:KEY}"),
        (r"x: \${b}", "${b}", "${b}"),
    ],
)
def test_the_config_holds_the_reference_and_the_env_gets_the_value(project, lines, stored, value):
    config = command(lines).config()
    assert config["env"]["x"] == stored and given(config)["x"] == value
    (folder := RunFolder(project / "run")).claim(config, [], Project.here())
    assert reopen(folder, ["seed=1"], Objects()).config["env"]["x"] == stored


def test_options_that_the_check_watches_get_their_values_and_stay_unread():
    watched = WatchedContext({"x": "${oc.env:N}"})
    options = revealed({"options": watched}, "a scenario")["options"]
    assert not watched.asked and options["x"] == "3" and watched.asked == {"x"}


def test_our_own_numbers_are_stored_as_they_are():
    config = command("n: ${oc.env:N}", "seed=${env.n}", "model.hidden=[${oc.env:N}]").config()
    assert (typed(config).seed, typed(config).model.hidden) == (3, (3,))


def test_a_variable_that_is_no_longer_set_is_named(monkeypatch):
    config = command("x: ${oc.env:KEY,other}").config()
    monkeypatch.delenv("KEY")
    with pytest.raises(Fault, match=r"env\.x needs the environment variable KEY"):
        given(config)


def test_env_set_and_env_copy_hold_references():
    composed = command("", "hydra.job.env_set.TOKEN=a${oc.env:KEY}", "hydra.job.env_copy=[KEY]")
    assert composed.project().variables == {"TOKEN": "a${oc.env:KEY}"}
    assert "made-up" not in OmegaConf.to_yaml(composed.composed)  # which is multirun.yaml
    with composed.project().active({}):
        assert os.environ["TOKEN"] == f"a{KEY}"
        assert concealed(os.environ["TOKEN"]) == "a${oc.env:KEY}"


def test_only_a_value_that_cannot_be_chance_is_taken_out_of_a_text(project, monkeypatch):
    monkeypatch.setenv("PIN", "123456")
    monkeypatch.setenv("ABOVE", str(project.parent))
    with Project.here().active([f"${{oc.env:{name}}}" for name in ("KEY", "N", "PIN", "ABOVE")]):
        assert concealed(f"{KEY!r} 123456") == '"${oc.env:KEY}" ${oc.env:PIN}'
        assert concealed(text := f"3 of 91234567 in {project}") == text


@pytest.mark.parametrize("key", ["runtime.output_dir", "run.dir"])
def test_the_output_folder_is_the_runs_wherever_that_lies(project, key):
    config = command(f"x: ${{hydra:{key}}}/notes").config()
    (folder := RunFolder(project / "run")).claim(config, [], Project.here())
    opened = reopen(RunFolder(folder.path.rename(project / "moved")), [], Objects())
    assert given(opened.config, opened.project)["x"] == f"{project / 'moved'}/notes"
    assert not os.path.exists(os.path.dirname(given(config)["x"]))  # a check's is temporary


def test_a_resolver_of_the_envs_file_is_found(project):
    (project / "rig.py").write_text(
        "from omegaconf import OmegaConf\n"
        "OmegaConf.register_new_resolver('rig_times', lambda a, b: int(a) * b)\nRig = dict\n"
    )
    try:
        config = command("x: ${rig_times:2,3}\ny: ${rig_times:${oc.env:N},4}", target="rig.Rig")
        assert given(config.config()) == {"x": 6, "y": 12}
        assert config.config()["env"]["y"] == "${rig_times:${oc.env:N},4}"
    finally:
        OmegaConf.clear_resolver("rig_times")
    with pytest.raises(Fault, match="register_new_resolver"):
        command("x: ${nowhere:1}").config()


def test_the_keys_of_instantiate():
    config = command(
        "_convert_: all\n_partial_: true\n"
        "half: {_target_: builtins.round, _partial_: true, ndigits: 1}\n"
        "total: {_target_: builtins.sum, _args_: [[1, 2]], _convert_: object}\n"
        "raw: {_target_: builtins.dict, _recursive_: false, inner: {_target_: no.such}}"
    ).config()
    half, *others = given(config).values()
    assert isinstance(half, functools.partial) and half(0.26) == 0.3
    assert others == [3, {"inner": {"_target_": "no.such"}}]
    assert "half=partial(builtins.round, ndigits=1)" in calls.describe(typed(config).env)
    unbuilt = command("_recursive_: false\nx: {_target_: no.such}").config()
    assert given(unbuilt) == {"x": {"_target_": "no.such"}}


@pytest.mark.parametrize("group", ["wrappers", "experiment"])
def test_wrappers_may_be_a_list(project, group):
    listed = [{"_target_": "a.Inner"}, {"_target_": "a.Outer", "by": 1}]
    (project / "conf" / group).mkdir()
    content = yaml_files.dump(listed if group == "wrappers" else {"wrappers": listed})
    (project / "conf" / group / "both.yaml").write_text(content)
    wrappers = typed(command("", f"{group}=both", "wrappers.1.by=2").config()).wrappers.values()
    assert [(w.target, w.kwargs) for w in wrappers] == [("a.Inner", {}), ("a.Outer", {"by": 2})]


def test_wrappers_may_be_a_list_in_an_override():
    config = command(
        "", "+wrappers=[{_target_:a.In,at:'x, y'},{_target_:a.Out,by:${seed}}]"
    ).config()
    wrappers = [(each.target, each.kwargs) for each in typed(config).wrappers.values()]
    assert wrappers == [("a.In", {"at": "x, y"}), ("a.Out", {"by": 0})]
