"""The `export` command: a folder for each policy, with its programs, a description and a usage."""

from __future__ import annotations

import importlib.util
import io
import json
import logging
import os
import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr
from dataclasses import replace
from importlib import resources
from pathlib import Path
from typing import Any

import torch

from runner.core.findings import Fault, Finding, brief, fault, printable
from runner.core.plan import Plan, PolicyPlan
from runner.core.settings import Call
from runner.models.starting import start_policies
from runner.models.torch_state import torch_defaults
from runner.resolver.communication import teams_of
from runner.store.files import distinct, file_name, write_bytes, writing
from runner.store.folder import RunFolder
from runner.store.format import FIRST_FORMAT, write_space
from runner.store.storable import storable
from runner.studies.export.ports import Port
from runner.studies.export.program import Play, Program
from runner.usercode.frames import raised, short
from runner.usercode.targets import path_of

FILES = ("policy.pt2", "policy.onnx", "policy.json", "example.py")
Files = dict[str, bytes]  # by name


def export_run(
    folder: RunFolder, plan: Plan, say: Callable[[str], None], greedy: bool | None = None
) -> dict[str, Path]:
    """`plan` is the run's, frozen at a checkpoint. Returns each exported policy's folder.

    The programs play as the run's evaluation does, unless `greedy` says otherwise.
    """
    greedy = plan.settings.eval.greedy if greedy is None else greedy
    policies = [p for p in plan.policies if p.settings.script is None and not p.copy_of]
    for policy in (p for p in plan.policies if p.settings.script is not None):
        say(printable(f"skipped {policy.id}: it is a script, with no network"))
    for original in dict.fromkeys(p.copy_of for p in plan.policies if p.copy_of):
        skipped = f"skipped the past versions of {original}"
        say(printable(f"{skipped}; export an earlier checkpoint for one"))
    if not policies:
        raise fault("cannot-export", f"{folder} has no policy with a network")
    onnx = all(importlib.util.find_spec(package) for package in ("onnx", "onnxscript"))
    names = distinct(file_name(policy.id) for policy in policies)
    places = {p.id: folder.path / "export" / name for p, name in zip(policies, names, strict=True)}
    failures: list[Finding] = []
    made: dict[str, Files] = {}
    for policy in policies:
        try:
            for name, content in _files(plan, policy, greedy or policy.traits.greedy, onnx, say):
                made.setdefault(policy.id, {})[name] = content
        except Fault as refusal:
            failures += refusal.findings
    _replace_all(folder.path / "export", {places[each]: files for each, files in made.items()})
    for policy_id in made:
        say(printable(f"exported {policy_id} to {short(str(places[policy_id]))}"))
    if failures:
        raise Fault(*failures)
    if not (greedy or plan.only_plays_greedily):
        say("the programs sample their actions; eval.greedy=true exports the likeliest ones")
    if not onnx:
        say("for ONNX files too, export again after:  pip install onnx onnxscript")
    say(f'try one with:  python "{short(str(places[policies[-1].id] / "example.py"))}"')
    return places


def _replace_all(folder: Path, made: dict[Path, Files]) -> None:
    """Nothing of an earlier export is touched until all of the new one is on the disk."""
    with writing(folder):
        folder.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".", dir=folder) as staging:
            for place, files in made.items():
                place.mkdir(exist_ok=True)
                for name, content in files.items():
                    write_bytes(Path(staging, place.name, name), content)
            for place, files in made.items():
                for name in FILES:
                    if name in files:
                        os.replace(Path(staging, place.name, name), place / name)
                    else:  # none may be left over from another checkpoint
                        (place / name).unlink(missing_ok=True)


def _files(
    plan: Plan, policy: PolicyPlan, greedy: bool, onnx: bool, say: Callable[[str], None]
) -> Iterator[tuple[str, bytes]]:
    """Each one's name and content. They are made in memory: torch aborts if the disk is full."""
    policy_set, _ = start_policies(replace(plan, policies=(policy,)))

    def program_that(play: Play) -> Program:
        with torch_defaults():
            return Program(policy_set.stacks[0], policy, plan, policy_set.codecs, play)

    program = program_that("greedy" if greedy else "own noise")
    # In onnxruntime all sessions of a process draw the same random numbers, so agents that drew
    # their own would move in step.
    for_onnx = program if greedy else program_that("given noise")
    with _exporting(policy, "torch.export"):
        exported = program.export()
        torch.export.save(exported, buffer := io.BytesIO())
    yield "policy.pt2", buffer.getvalue()
    yield "policy.json", _description(plan, policy, program, for_onnx.inputs[len(program.inputs) :])
    yield "example.py", (resources.files(__package__) / "example.py").read_bytes()
    if onnx and not greedy and isinstance(policy.model.distribution, Call):
        why = "a distribution of your own samples only in torch"
        say(printable(f"no ONNX file for {policy.id}: {why}; eval.greedy=true gives a greedy one"))
    elif onnx:
        with _exporting(policy, "ONNX"):
            converted: Any = torch.onnx.export(
                exported if greedy else for_onnx.export(),
                (),
                input_names=[port.name for port in for_onnx.inputs],
                output_names=[port.name for port in for_onnx.outputs],
                dynamic_shapes=for_onnx.dynamic_shapes,
                dynamo=True,
                verbose=False,
            )
        yield "policy.onnx", converted.model_proto.SerializeToString()


@contextmanager
def _exporting(policy: PolicyPlan, form: str) -> Iterator[None]:
    """Keeps the exporters' chatter off the screen, and blames a user's model where there is one."""
    distribution = torch.distributions.Distribution
    validating, disabled = distribution._validate_args, logging.root.manager.disable
    distribution.set_default_validate_args(False)  # a branch on values cannot be traced
    logging.disable(logging.WARNING)
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            redirect_stderr(io.StringIO()),
            torch_defaults(),
        ):
            yield
    except Exception as error:
        if isinstance(error, Fault) or not policy.model.users_code:
            raise
        raise fault(
            "cannot-export",
            f"the model of policy {policy.id} cannot be exported with {form}",
            where=raised(error, "it").where,
            got=f"{type(error).__name__}: {brief(error, 200)}",
            help="keep to tensor operations, with no `if` on a tensor's values, no NumPy, and no"
            " lists in an encoder of your own; runner.load can still play the policy",
        ) from error
    finally:
        distribution.set_default_validate_args(validating)
        logging.disable(disabled)


def _description(plan: Plan, policy: PolicyPlan, program: Program, further: list[Port]) -> bytes:
    """policy.json. `further` are the inputs that only the ONNX file has."""

    def described(port: Port) -> dict[str, Any]:
        shape = ["batch", *port.shape]
        basics = {"name": port.name, "kind": port.kind, "dtype": port.dtype, "shape": shape}
        return basics | port.details

    assert policy.source
    roles = {agent: plan.env.roles[plan.env.agents[agent]] for agent in policy.agents}
    about = {
        "format": FIRST_FORMAT,
        "policy": policy.id,
        "checkpoint": policy.source.checkpoint.path.name,
        "greedy": program.play == "greedy",
        "torch": torch.__version__,
        "env": plan.env.call,
        "mask_key": plan.settings.adapter.mask_key,
        "mask_form": plan.env.mask_form,
        "pads": bool(plan.env.pad_to),
        "teammates": [team for team in teams_of(plan) if set(team) & set(policy.agents)],
        "skip_wrappers": list(plan.settings.adapter.skip_wrappers),
        "wrappers": [
            storable({"_target_": call.target, "_args_": call.args, **call.kwargs})
            for call in plan.settings.wrappers.values()
            if not path_of(call.target).endswith(plan.settings.adapter.skip_wrappers)
        ],
        "inputs": [described(port) for port in program.inputs],
        "onnx_inputs": [described(port) for port in (*program.inputs, *further)],
        "outputs": [described(port) for port in program.outputs],
        "agents": [
            {
                "id": agent,
                "observation_space": write_space(role.observation),
                "action_space": write_space(role.action),
            }
            for agent, role in roles.items()
        ],
    }
    return (json.dumps(about, indent=1) + "\n").encode()
