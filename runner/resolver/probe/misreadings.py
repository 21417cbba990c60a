"""Faults that may come from how we read the env, and the settings that would mend them."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from runner.core.facts import API_NAMES
from runner.core.findings import Fault, Finding, Findings, fault
from runner.core.settings import AUTO
from runner.environments.vector.checksums import checksums
from runner.environments.vector.factory import EnvFactory
from runner.environments.vector.wrapped import WrappedEnv
from runner.resolver.probe.results import swaps_reward_and_done
from runner.resolver.probe.trials import Opener
from runner.usercode.calls import parameters
from runner.usercode.source import returned_names
from runner.usercode.targets import locate

COUNT_LIKE = re.compile(r"(n|num|number)_?(of_)?(envs?|copies|worlds|sims)")
# What an env that is taken for the wrong API runs into.
FROM_WRONG_API = (
    *("exception", "failed-call", "bad-result", "bad-reward", "unknown-agent", "stalled"),
    *("space-mismatch", "no-space", "unsupported-space", "bad-mask", "reset-returns-nothing"),
)


def works_with(opener: Opener, faults: list[Finding], **form: bool) -> bool:
    """Whether faults in `step` go away when the actions come in another form."""
    if any(finding.when.startswith("step") for finding in faults):
        with suppress(Fault):
            # The second trial shows that the faults are no matter of chance.
            return opener.varied(**form).plays_without_fault() and not (
                opener.varied().plays_without_fault()
            )
    return False


def require_usual_order(opener: Opener, wrapped: WrappedEnv) -> None:
    names = returned_names(wrapped.env.step)
    is_plain = opener.agent_spaces.api in ("gymnasium", "per_agent", "rllib", "parallel")
    if is_plain and swaps_reward_and_done(names):
        raise fault(
            "bad-result",
            f"step returns {names[1]} where the reward belongs, and {names[2]} after it",
            where=wrapped.where("step"),
            help="swap them, or give their order as adapter.step_returns",
        )


def check_action_forms(opener: Opener, where: str, usual: list[int]) -> Iterator[Finding]:
    """Findings if the env takes discrete actions with no fault, but seems to want another form.

    `usual` are the checksums of its play with the form that it gets.
    """
    known, adapter = opener.agent_spaces, opener.factory.settings.adapter
    chooses = any(actions.choices for _, actions in known.codecs.layouts)
    if not chooses or adapter.one_hot or opener.factory.batched:
        return
    if _play(opener, moves=1) == usual:  # so the actions have had no effect
        one_hot = opener.varied(one_hot=True)
        if None not in (plays := [_play(one_hot, 0), _play(one_hot, 1)]) and plays[0] != plays[1]:
            message = "actions have no effect, but they do if they come as one-hot vectors"
            yield Finding("reads-one-hot", message, "repair", where, changes={"one_hot": True})
    elif adapter.plain_actions == AUTO and known.plain_actions:
        numpy = replace(opener, agent_spaces=replace(known, plain_actions=False))
        if _play(numpy, 0) not in (None, usual):
            message = "the env plays differently on NumPy's integers; it gets Python's"
            help = "if it was written for NumPy's, add adapter.plain_actions=false"
            yield Finding("action-type", message, "note", where, help=help)


def _play(opener: Opener, moves: int) -> list[int] | None:
    """The checksums of a short play, or None if it has a fault."""
    found = Findings()
    with suppress(Fault):
        sums = checksums(opener.open(0, found.add), moves=moves).play
        return None if found.faults() else sums
    return None


def with_guess(finding: Finding, factory: EnvFactory, api: str | None) -> Finding:
    """The fault with a note on how the env was read, if that was our guess."""
    note = _note_on_batching(factory) if not finding.note else ""
    guessed = (
        api not in (None, "aec") and factory.settings.adapter.api == "auto" and not factory.replaced
    )
    if guessed and not note and finding.code in FROM_WRONG_API:
        note = f"the API was taken to be {api} ({API_NAMES[str(api)]}); if not, set adapter.api"
    return replace(finding, note="\nnote: ".join(filter(None, [finding.note, note])))


def _note_on_batching(factory: EnvFactory) -> str:
    """A note for errors that may come from the env being batched, or not taken to be."""
    if name := factory.replaced:
        return f"the batched_form of {name} stands in for it, unless adapter.api=parallel"
    counts = list(filter(COUNT_LIKE.fullmatch, parameters(locate(factory.call.target, "env"))))
    if counts and not factory.batched and factory.settings.adapter.api == "auto":
        return f"if the env steps many copies at once, first rename {counts[0]} to num_envs"
    return ""
