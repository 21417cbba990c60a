"""Overrides on a stored run's config. Hydra applies them, so they mean what they do in training."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace

from omegaconf import OmegaConf

from runner.config.compose import Composer, as_config, explaining, variables
from runner.config.config_files import GROUPS
from runner.config.interpolation import protected, resolved
from runner.config.objects import Objects
from runner.config.overrides import PARSER, as_list, parse, quoted
from runner.core.findings import Fault, fault
from runner.core.schema import CHOSEN_RESOURCES, MISSING
from runner.core.settings import Config, comparable, key_of
from runner.store.folder import RunFolder
from runner.usercode.project import Project, with_whole_paths

# Another option of these groups brings other keys, so it replaces its section. For each: the keys
# that say what the section builds.
WHOLE_SECTIONS = {"env": ("_target_", "id"), "wrappers": (), "mapping": ("kind",)}


@dataclass(frozen=True)
class Reopened:
    """A stored run's config before and after a command's overrides."""

    stored: Config
    config: Config
    given: list[str]  # the overrides, with those that the API's arguments stand for
    project: Project


def reopen(folder: RunFolder, overrides: Sequence[str], objects: Objects) -> Reopened:
    stored, project = folder.config(), folder.project().writing_to(folder.path)
    config, given = stored, [*objects.options(), *as_list(overrides)]
    if given:
        composer = Composer(["conf", os.path.join(project.working_folder, "conf")])
        tidied = composer.tidy(given)
        for_hydra = [override for override in tidied if key_of(override).startswith("hydra")]
        if refused := [o for o in for_hydra if not key_of(o).startswith("hydra.job.env_set")]:
            raise fault("bad-override", f"{key_of(refused[0])} has no effect on a stored run")
        config = _with_options(composer, stored, folder.overrides(), tidied)
        values = [
            _with_whole_path(o) for o in tidied if key_of(o) not in GROUPS and o not in for_hydra
        ]
        with composer.resolving(composed := composer.compose(for_hydra)):
            config = _with_values(composer, config, values, project)
            project = replace(project, variables={**project.variables, **variables(composed.hydra)})
    objects = replace(
        objects, env=with_whole_paths(objects.env), mapping=with_whole_paths(objects.mapping)
    )
    before, after = (project.portable(objects.put_into(each)) for each in (stored, config))
    return Reopened(before, after, given, project)


def _with_whole_path(override: str) -> str:
    """A file that is named now is looked for here first, and a stored one in the run's project."""
    parsed = parse(override)
    value = parsed.value() if parsed else None
    if isinstance(value, str) and with_whole_paths(value) != value:
        return f"{override.partition('=')[0]}={quoted(with_whole_paths(value))}"
    return override


def _with_values(
    composer: Composer, config: Config, overrides: list[str], project: Project
) -> Config:
    node = OmegaConf.create(protected(config))
    OmegaConf.set_struct(node, True)
    with explaining(composer.loader, lambda: config["env"]):
        composer.loader.apply(PARSER.parse_overrides(overrides), node)
        return as_config(node, project)


def _with_options(
    composer: Composer, stored: Config, history: list[str], overrides: list[str]
) -> Config:
    """An option changes what it would have changed in the run's own command, and nothing else.

    So naming the option that the run has already keeps its settings. `history` is what was typed.
    """
    groups = [key_of(override) for override in overrides if key_of(override) in GROUPS]
    if not groups:
        return stored
    if "experiment" in groups:
        raise fault("bad-override", "an experiment cannot be laid over a stored run")
    latest = {key_of(override): override for override in history if key_of(override) in GROUPS}
    earlier = [
        option for option in composer.tidy(list(latest.values())) if _exists(composer, option)
    ]
    options = [override for override in overrides if key_of(override) in GROUPS]
    before = _sections(composer, earlier, groups)
    after = _sections(composer, [*earlier, *options], groups)
    config = dict(stored)
    for group in groups:
        old, new = before[group], after[group]
        if group not in WHOLE_SECTIONS:
            kept = {
                key: value for key, value in stored[group].items() if key in new or key not in old
            }
            config[group] = kept | {
                key: with_whole_paths(value) for key, value in new.items() if old.get(key) != value
            }
        elif comparable(old, group) != comparable(new, group) or not _builds_the_same(
            group, new, stored[group], overrides
        ):
            config[group] = with_whole_paths(new)
    if "resources" in groups:  # what the resolver chose for the run is chosen again
        typed = set(map(key_of, history))
        open_again = [
            name for name in (*CHOSEN_RESOURCES, "overlap") if f"resources.{name}" not in typed
        ]
        config["resources"] |= {name: after["resources"][name] for name in open_again}
    return config


def _sections(composer: Composer, options: list[str], groups: list[str]) -> Config:
    """Only those groups', since another may refer to what is not here, such as a variable."""
    with composer.resolving(composed := composer.compose(options)):
        return {group: resolved(composed[group], group) for group in groups}


def _exists(composer: Composer, option: str) -> bool:
    """It may have come from a folder of config files that is not here."""
    try:
        composer.compose([option])
    except Fault:
        return False
    return True


def _builds_the_same(group: str, option: Config, stored: Config, overrides: list[str]) -> bool:
    """Whether the run's own option still stands for what the run built.

    It does not if the overrides name another target, or if the run got an object from Python.
    """
    if group == "wrappers":
        return list(option) == list(stored)
    given = {parsed.key_or_group: parsed.value() for parsed in PARSER.parse_overrides(overrides)}
    wanted = {key: given.get(f"{group}.{key}", option.get(key)) for key in WHOLE_SECTIONS[group]}
    return all(value in (None, MISSING, stored.get(key)) for key, value in wanted.items())
