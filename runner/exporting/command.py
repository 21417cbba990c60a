"""The `export` command: a folder for each policy, with its programs, a description and a usage."""

from __future__ import annotations

import importlib.util
import io
import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr
from dataclasses import replace
from importlib import resources
from pathlib import Path
from typing import Any

import torch

from runner.data.findings import Fault, Finding, brief, fault, printable
from runner.data.plan import Plan, PolicyPlan
from runner.exporting.ports import Port, distinct
from runner.exporting.program import Program
from runner.policies.starting import start_policies
from runner.policies.torch_state import torch_defaults
from runner.resolver.mixed import greedy_mixtures
from runner.store.files import (
    file_name,
    write_atomically,
    write_bytes,
    write_json,
    write_text,
    writing,
)
from runner.store.folder import RunFolder
from runner.store.format import write_space
from runner.store.storable import storable
from runner.usercode.frames import raised, short

FILES = ("policy.pt2", "policy.onnx", "policy.json", "example.py")


def export_run(folder: RunFolder, plan: Plan, say: Callable[[str], None]) -> dict[str, Path]:
    """`plan` is the run's, frozen at a checkpoint. Returns each exported policy's folder."""
    policies = [p for p in plan.policies if p.settings.script is None and not p.copy_of]
    for policy in (p for p in plan.policies if p.settings.script is not None):
        say(printable(f"skipped {policy.id}: it is a script, with no network"))
    for original in dict.fromkeys(p.copy_of for p in plan.policies if p.copy_of):
        skipped = f"skipped the past versions of {original}"
        say(printable(f"{skipped}; export an earlier checkpoint for one"))
    if not policies:
        raise fault("cannot-export", f"{folder} has no policy with a network")
    onnx = all(importlib.util.find_spec(package) for package in ("onnx", "onnxscript"))
    failures: list[Finding] = []
    places = {}
    for policy, name in zip(policies, distinct(file_name(p.id) for p in policies), strict=True):
        place = places[policy.id] = folder.path / "export" / name
        try:
            _export_policy(plan, policy, place, onnx)
            say(printable(f"exported {policy.id} to {short(str(place))}"))
        except Fault as refusal:
            failures += refusal.findings
    if failures:
        raise Fault(*failures)
    for warning in greedy_mixtures(policies, "an export", "sample with runner.load instead"):
        say(str(warning))
    if not onnx:
        say("for ONNX files too, export again after:  pip install onnx onnxscript")
    say(f'try one with:  python "{short(str(place / "example.py"))}"')
    return places


def _export_policy(plan: Plan, policy: PolicyPlan, place: Path, onnx: bool) -> None:
    policy_set, _ = start_policies(replace(plan, policies=(policy,)))
    with torch_defaults():
        program = Program(policy_set.stacks[0], policy, plan.env, policy_set.codecs)
    with writing(place):
        for name in FILES:  # none may be left over from another checkpoint
            (place / name).unlink(missing_ok=True)
    with _exporting(policy, "torch.export"):
        exported = program.export()
        write_atomically(place / "policy.pt2", lambda stream: torch.export.save(exported, stream))
    write_json(place / "policy.json", _description(plan, policy, program))
    usage = resources.files(__package__) / "example.py"
    write_text(place / "example.py", usage.read_text(encoding="utf-8"))
    if onnx:
        with _exporting(policy, "ONNX"):
            converted: Any = torch.onnx.export(
                exported,
                (),
                input_names=[port.name for port in program.inputs],
                output_names=[port.name for port in program.outputs],
                dynamic_shapes=program.dynamic_shapes,
                dynamo=True,
                verbose=False,
            )
        write_bytes(place / "policy.onnx", converted.model_proto.SerializeToString())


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
            help="keep to tensor operations, with no `if` on a tensor's values and no NumPy;"
            " runner.load can still play the policy",
        ) from error
    finally:
        distribution.set_default_validate_args(validating)
        logging.disable(disabled)


def _description(plan: Plan, policy: PolicyPlan, program: Program) -> dict[str, Any]:
    def described(port: Port) -> dict[str, Any]:
        shape = ["batch", *port.shape]
        basics = {"name": port.name, "kind": port.kind, "dtype": port.dtype, "shape": shape}
        return basics | port.details

    assert policy.source
    roles = {agent: plan.env.roles[plan.env.agents[agent]] for agent in policy.agents}
    return {
        "policy": policy.id,
        "checkpoint": policy.source.checkpoint.path.name,
        "env": plan.env.call,
        "mask_key": plan.settings.adapter.mask_key,
        "wrappers": [
            storable({"_target_": call.target, "_args_": call.args, **call.kwargs})
            for call in plan.settings.wrappers.values()
        ],
        "inputs": [described(port) for port in program.inputs],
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
