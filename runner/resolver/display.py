"""The plan as users read it."""

from __future__ import annotations

import math
import re

from runner.algorithms.imitation import planning as imitation
from runner.core.facts import API_NAMES
from runner.core.findings import brief, printable, some
from runner.core.plan import Plan, PolicyPlan
from runner.core.settings import TrainSettings
from runner.core.space import key_text
from runner.core.text_table import table
from runner.environments.spaces.actions import ActionCodec
from runner.environments.spaces.codecs import Codecs
from runner.environments.spaces.picking import PickCodec
from runner.resolver import communication
from runner.resolver.backend import ONLY_THE_MLP, OWN_UPDATE
from runner.resolver.cost import cost_lines
from runner.resolver.resources import kept_rows, row_bytes
from runner.usercode.targets import path_of

MOST_ROWS = 12


def describe(plan: Plan, most_rows: int | None = MOST_ROWS) -> str:
    rows, resources = [], plan.settings.resources
    codecs = Codecs.of(plan.env, plan.settings.adapter.mask_key)
    for policy in (p for p in plan.policies if not p.copy_of):
        by_role: dict[int, list[str]] = {} if policy.agents else {policy.role: ["(none yet)"]}
        for name in policy.agents:
            by_role.setdefault(plan.env.agents[name], []).append(name)
        for index, names in by_role.items():
            role = plan.env.roles[index]
            agents = f"{names[0]}, ..." if plan.env.open_ended else some(names, 2)
            masked = ", masked" if plan.env.masked.intersection(names) else ""
            masked += ", as shares of moving bounds" * plan.env.moving_bounds
            action = brief(role.action, 44) + _picking(codecs.action[index]) + masked
            rows.append([agents, policy.id, brief(role.observation, 52), action, _network(policy)])
    more = f"\n... and {len(rows) - most_rows} more" if most_rows and len(rows) > most_rows else ""
    where = (
        f"{plan.workers} {'Ray ' * resources.ray}worker{'s' * (plan.workers > 1)} with"
        if plan.workers
        else "one process with"
    )
    copies = f"{plan.copies:,} env {'copy' if plan.copies == 1 else 'copies'}"
    copies += " each" * (plan.workers > 1) + ", a batch ahead of the update" * plan.overlaps
    lines = [
        f"env        {printable(plan.env.call)}",
        f"api        {API_NAMES[plan.env.api]}",
        f"resources  {where} {copies}; update on {resources.device}, threads: {resources.threads}",
        f"algorithm  {_learners(plan)}",
        f"backend    {_backend(plan)}",
        f"training   {limits(plan.settings.train, any(p.traits.anneals for p in plan.policies))}",
    ]
    if why := plan.settings.why_learner:
        lines.append(f"auto       chose {why}")
    if kept := kept_rows(plan):
        size = math.ceil(kept * row_bytes(plan, codecs) / 1e6)
        lines.append(f"replay     keeps {kept:,} decisions, which take about {size:,} MB")
    lines += [f"{'' if n else 'cost':11}{line}" for n, line in enumerate(cost_lines(plan))]
    if scenarios := plan.settings.train.scenarios:
        lines.append(f"scenarios  {len(scenarios):,}")
    if other := plan.evaluation:
        scenarios = other.settings.train.scenarios
        played = f", scenarios: {len(scenarios):,}" if scenarios else ""
        lines.append(f"evaluation {printable(other.env.call)}{played}")
    if plan.central:
        sees = "state()" if plan.env.state else "the latest observations of all agents"
        sees += " alive, pooled" if plan.env.open_ended and not plan.env.state else ""
        lines.append(f"critic     sees {sees}")
    if constraints := plan.settings.all_constraints:
        lines.append(printable(f"keeping    {some(constraints, 6)}, as means over episodes"))
    lines += communication.plan_lines(plan)
    lines += dict.fromkeys(imitation.plan_lines(plan))
    if joint := [p.id for p in plan.policies if p.settings.learns and p.traits.joint]:
        paid = "the team's" if plan.settings.of(joint[0])[0].team_reward else "each one's own"
        lines.append(
            printable(f"together   {some(joint)}: from all actions of a step, and {paid} rewards")
        )
    if plan.follows_team:
        lines.append("team       all share one reward, so each decision leads to the team's next")
    if plan.twins > 1:
        lines.append(f"luck       {plan.twins} episodes share each seed, and are compared")
    if plan.settings.callbacks:
        lines.append(printable(f"callbacks  {some(plan.settings.callbacks, 6)}"))
    if plan.opponents:
        lines.append(f"opponents  {plan.opponents}")
    header = ["agent", "policy", "observation", "action", "parameters"]
    return "\n".join([*lines, "", table(header, rows[:most_rows]) + more])


def _learners(plan: Plan) -> str:
    ids: dict[str, list[str]] = {}
    for policy in (each for each in plan.policies if each.settings.learns):
        name = re.split(r"[.:]", path_of(policy.settings.algorithm.target))[-1]
        ids.setdefault(name, []).append(policy.id)
    names = [name if len(ids) == 1 else f"{name} for {some(its, 2)}" for name, its in ids.items()]
    return printable("; ".join(names) or "none")


def _picking(codec: ActionCodec) -> str:
    if not isinstance(codec, PickCodec):
        return ""
    first = codec.start + codec.before
    part = f" of {key_text('action', codec.discrete[0][0])}" if codec.space.nested else ""
    part = part or " of its first part" * (codec.layout.width > 1)
    return f", {first} to {first + codec.most_items - 1}{part} pick from {codec.pick.name}"


def _backend(plan: Plan) -> str:
    backend = plan.settings.resources.backend
    others = [p for p in plan.policies if p.settings.learns and not plan.is_compiled(p)]
    if backend == "compiled" and others:
        why = ONLY_THE_MLP if others[0].traits.compiled else OWN_UPDATE
        return printable(f"compiled; torch for {some(p.id for p in others)}, since {why}")
    return printable(f"{backend}, since {plan.why_torch}") if plan.why_torch else backend


def _network(policy: PolicyPlan) -> str:
    if policy.settings.script is not None:
        return f"script {path_of(policy.settings.script)}"
    words = [path_of(policy.model.network.target) if policy.model.network else policy.model.kind]
    if policy.settings.load:
        words.append("loaded")
    if not policy.settings.train:
        words.append("frozen")
    return f"{policy.parameters:,} ({', '.join(words)})"


def limits(train: TrainSettings, anneal: bool) -> str:
    stop = train.stop
    horizon = train.horizon
    ends = [f"{horizon:,} steps"] if horizon is not None else []
    if stop.iterations and horizon == stop.iterations * train.batch_size:
        ends = [f"{stop.iterations:,} iterations"]
    ends += [f"{stop.episodes:,} episodes"] if stop.episodes else []
    over = " or ".join(ends) or (f"{stop.seconds:g} seconds" if stop.seconds else "")
    ends += [f"{stop.seconds:g} seconds"] if stop.seconds else []
    ends += [
        f"{stop.metric} {sign} {n:g}"
        for sign, n in ((">=", stop.at_least), ("<=", stop.at_most))
        if n is not None
    ]
    rate = (
        f"the rate anneals over {over}"
        if anneal and over and horizon != 0
        else "the rate is constant"
    )
    first = ", whichever comes first" if len(ends) > 1 else ""
    return f"until {' or '.join(ends)}{first}, in batches of {train.batch_size:,}; {rate}"
