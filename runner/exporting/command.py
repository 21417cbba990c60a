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
from runner.data.plan import PAST, Plan, PolicyPlan
from runner.data.settings import Call, Settings
from runner.evaluation.loaded import stored_plan
from runner.exporting.program import Port, Program, distinct
from runner.policies.defaults import torch_defaults
from runner.store.folder import (
    RunFolder,
    file_name,
    write_atomically,
    write_json,
    write_text,
    writing,
)
from runner.store.format import storable, write_space
from runner.training.checkpointer import first_weights
from runner.usercode.frames import raised, short
from runner.workers.worker import policy_set_for

FILES = ("policy.pt2", "policy.onnx", "policy.json", "example.py")


def export_run(
    folder: RunFolder, checkpoint: Path, settings: Settings, say: Callable[[str], None]
) -> None:
    plan = stored_plan(folder, checkpoint, settings)
    policies = [p for p in plan.policies if p.settings.script is None and p.label != PAST]
    for policy in (p for p in plan.policies if p.settings.script is not None):
        say(printable(f"skipped {policy.id}: it is a script, with no network"))
    if any(policy.label == PAST for policy in plan.policies):
        say("skipped the past versions of self-play; export an earlier checkpoint for one")
    if not policies:
        raise fault("cannot-export", f"{folder} has no policy with a network")
    onnx = all(importlib.util.find_spec(package) for package in ("onnx", "onnxscript"))
    failures: list[Finding] = []
    for policy, name in zip(policies, distinct(file_name(p.id) for p in policies), strict=True):
        place = folder.path / "export" / name
        try:
            _export_policy(plan, policy, place, onnx)
            say(printable(f"exported {policy.id} to {short(str(place))}"))
        except Fault as refusal:
            failures += refusal.findings
    if failures:
        raise Fault(*failures)
    if not onnx:
        say("for ONNX files too, export again after:  pip install onnx onnxscript")
    say(f'try one with:  python "{short(str(place / "example.py"))}"')


def _export_policy(plan: Plan, policy: PolicyPlan, place: Path, onnx: bool) -> None:
    alone = replace(plan, policies=(policy,))
    team = policy_set_for(alone)
    first_weights(alone, team)
    with torch_defaults():
        program = Program(team.stacks[0], policy, plan.env, team.codecs)
    with writing(place):
        for name in FILES:  # none may be left over from another checkpoint
            (place / name).unlink(missing_ok=True)
    with _tracing(policy, "torch.export"):
        traced = program.trace()
        write_atomically(place / "policy.pt2", lambda stream: torch.export.save(traced, stream))
    write_json(place / "policy.json", _description(plan, policy, program))
    usage = resources.files(__package__) / "example.py"
    write_text(place / "example.py", usage.read_text(encoding="utf-8"))
    if onnx:
        with _tracing(policy, "ONNX"):
            converted: Any = torch.onnx.export(
                traced,
                (),
                input_names=[port.name for port in program.inputs],
                output_names=[port.name for port in program.outputs],
                dynamic_shapes=program.dynamic_shapes,
                dynamo=True,
                verbose=False,
            )
        data = converted.model_proto.SerializeToString()
        write_atomically(place / "policy.onnx", lambda stream: stream.write(data))


@contextmanager
def _tracing(policy: PolicyPlan, form: str) -> Iterator[None]:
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
        users = policy.model.network or isinstance(policy.model.distribution, Call)
        if isinstance(error, Fault) or not users:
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
        "checkpoint": policy.source.checkpoint.name,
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
