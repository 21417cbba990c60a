"""Having the probe check an env, and making sense of a probe that hangs or crashes."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any

from runner.core.check import Check, ProbeOrder
from runner.core.findings import Fault
from runner.process.descendants import ending_what_envs_start
from runner.process.events import Activity, Event, close_failed, listening, tell
from runner.process.generators import globals_kept
from runner.process.launcher import Lost, request
from runner.process.remote import Remote
from runner.process.startup import start_child
from runner.process.watchdog import WATCHDOG
from runner.resolver.one_a_process import second_copy_fails
from runner.usercode.script_state import Values, module_values

Ask = Callable[..., Any]  # calls a method of the prober, by its name


def check_env(order: ProbeOrder, meanwhile: Callable[[], None]) -> Check:
    """With the repairs that it takes. `meanwhile` is called once the probe has begun."""
    check = _checked(order, meanwhile)
    of_script = next((f for f in check.findings if "module_values" in f.changes), None)
    if of_script:  # which shows only once the probe's process is spoilt
        settings = order.settings.with_adapter(of_script.changes)
        check = _checked(replace(order, settings=settings), lambda: None)
        facts = check.facts and check.facts.after(of_script.changes)
        check = replace(check, facts=facts, findings=(of_script, *check.findings))
    return check


def _checked(order: ProbeOrder, meanwhile: Callable[[], None]) -> Check:
    resources = order.settings.resources
    if resources.workers == 0 and resources.step_timeout is None:  # so that breakpoints work
        with _prober_here(order) as ask:
            check = _with_second_copy(ask("examine"), ask)
        meanwhile()  # not before: a thread would get in the way of a debugger
        return check
    activities: list[Activity] = []

    def hear(event: Event) -> None:
        if isinstance(event, Activity):
            activities.append(event)

    with _prober_apart(order, meanwhile) as ask:
        with listening(hear):
            check = _examined(ask)
        check = _with_lost_values(_with_second_copy(check, ask), ask)
    return check if check.facts else _in_one_copy(order, check, activities) or check


def _examined(ask: Ask) -> Check:
    try:
        check: Check = ask("examine")
    except Fault as failure:
        return Check(None, failure.findings, failure.episode)
    return check


def _with_second_copy(check: Check, ask: Ask) -> Check:
    if not (facts := check.facts) or not check.passed or check.alone or facts.batched:
        return check
    try:
        finding = ask("second_copy", facts.costs.slowest)
    except Fault as failure:
        if failure.findings[0].code not in ("hang", "crash"):
            findings = (*check.findings, *failure.findings)
            return replace(check, findings=findings, episode=failure.episode)
        finding = second_copy_fails(failure.findings[0])
    return replace(check, facts=replace(facts, second_copy=finding))


def _with_lost_values(check: Check, ask: Ask) -> Check:
    with suppress(Fault):  # a second copy may have ended the process
        return replace(check, findings=(*check.findings, *ask("lost_values")))
    return check


def _in_one_copy(order: ProbeOrder, failed: Check, activities: list[Activity]) -> Check | None:
    """A check with a single copy, if it passes where closing one or building the next has not."""
    cause = next(finding for finding in failed.findings if finding.level == "error")
    verbs = [activity.verb for activity in activities]
    ended_the_probe = cause.code in ("hang", "crash")
    in_closing = ended_the_probe and verbs[-1:] == ["closing"]
    if ended_the_probe:
        as_a_copy_began = verbs[-1:] == ["building"]
    else:
        as_a_copy_began = cause.code == "exception" and not cause.when.startswith("step")
    in_building = as_a_copy_began and verbs.count("building") > 1
    if not (in_closing or in_building):
        return None
    with _prober_apart(replace(order, one_copy=True), lambda: None) as ask:
        check = _examined(ask)
        if in_closing:
            tell(close_failed(cause))
            check = _with_second_copy(check, ask)
        elif check.facts and not check.facts.batched:
            check = replace(check, facts=replace(check.facts, second_copy=second_copy_fails(cause)))
        check = _with_lost_values(check, ask)
    return check if check.facts else None


@contextmanager
def _prober_here(order: ProbeOrder) -> Iterator[Ask]:
    with (
        ending_what_envs_start(WATCHDOG.owns_process),
        globals_kept(),
        closing(_prober(order, {})) as prober,
    ):
        yield lambda method, *args: getattr(prober, method)(*args)


@contextmanager
def _prober_apart(order: ProbeOrder, meanwhile: Callable[[], None]) -> Iterator[Ask]:
    setup = request("serve", _prober, order, module_values())
    process = Remote(partial(start_child, order.settings.resources.step_timeout), lambda _: setup)

    def ask(method: str, *args: Any) -> Any:
        process.send(request(method, *args))
        if method == "examine":
            meanwhile()
        try:
            return process.receive(retries=0)
        except Lost as lost:
            help = "to debug it in one process, use resources=debug"
            raise Fault(replace(lost.finding, help=help)) from None

    try:
        yield ask
    finally:
        process.join()


def _prober(order: ProbeOrder, script_values: Values) -> Any:
    from runner.resolver.probe.prober import Prober  # here, so that only a process that plays does

    return Prober(order, script_values)
