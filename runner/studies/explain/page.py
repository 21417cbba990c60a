"""An explanation as one HTML page, with a PDF and a CSV file of each chart beside it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from string import digits

from runner.core.findings import some
from runner.core.moves import Moves
from runner.core.plan import Plan
from runner.environments.spaces.codecs import Codecs
from runner.environments.spaces.picking import PickCodec
from runner.store.files import write_csv, write_text, writing
from runner.studies.explain.behaviour import Behaviour
from runner.studies.explain.chart import Chart
from runner.studies.explain.course import REWARD, STEP, course, responses
from runner.studies.explain.lists import (
    FIXED,
    by_fixed_action,
    by_item,
    by_picked_item,
    names_by_item,
    what_drives,
)
from runner.studies.explain.names import names_of
from runner.studies.explain.strategy import SHARE, Strategy
from runner.studies.report import drawing, markup
from runner.studies.report.labels import Labels
from runner.studies.report.markup import text

PAGE = "explain.html"
MOST_POLICIES, MOST_ACTIONS, MOST_RANKED = 6, 4, 8
DRIVERS = (
    "Each feature is shuffled among the items of a decision, and the policy is asked again."
    " The share of decisions in which its likeliest pick then changes:"
)
METHOD = (
    "The charts show the states that the policies visit in evaluation, and say nothing of others."
    " A feature's range is cut into equal stretches, and grey bars show how often each is visited."
    " A line joins the mean action in each; its band holds 80% of the actions. Features are ranked"
    " by the share of the action's variance that their stretches explain. That is association: a"
    " feature that moves with the one that a policy reads ranks high too. A discrete action with"
    " many options is averaged as a number, as is any in a response."
)


@dataclass
class Part:
    """A heading, with its words and its charts."""

    title: str
    words: list[str]
    charts: list[Chart]
    ranking: list[tuple[str, float]] = field(default_factory=list)  # features, with their shares
    drivers: list[tuple[str, float, str]] = field(default_factory=list)  # as `what_drives` has them


@dataclass
class Section:
    """The runs of one setting."""

    label: str
    by_seed: dict[str, Behaviour]
    parts: list[Part] = field(init=False)

    def __post_init__(self) -> None:
        (seed, first), *_ = self.by_seed.items()
        policies = list(dict.fromkeys(m.policy for b in self.by_seed.values() for m in b.free))
        strategies = [s for policy in policies[:MOST_POLICIES] for s in self._strategies(policy)]
        drivers = (self._drivers(policy) for policy in policies[:MOST_POLICIES])
        self.parts = [*filter(None, drivers), *map(_part, strategies)]
        if hidden := policies[MOST_POLICIES:]:
            self.parts.append(Part("Further policies", [f"Not drawn: {some(hidden, 12)}."], []))
        leading = [s.names.features[s.ranking[0][0]] for s in strategies if s.ranking]
        if first.free:
            self.parts.append(Part("One episode", [], [course(first, leading[:2], seed)]))
        if first.move:
            charts = list(responses(self.by_seed))
            words = [] if charts else ["No episode came near the forced step."]
            self.parts.append(Part("The response to a forced move", words, charts))

    def _drivers(self, policy: str) -> Part | None:
        played = [moves for b in self.by_seed.values() if (moves := b.of_policy(policy))]
        if not (drivers := what_drives(played, next(iter(self.by_seed.values())).codecs)):
            return None
        return Part(f"{policy}: what drives the pick", [DRIVERS], [], drivers=drivers[:MOST_RANKED])

    def _strategies(self, policy: str) -> Iterator[Strategy]:
        played = {s: moves for s, b in self.by_seed.items() if (moves := b.of_policy(policy))}
        seed, moves = next(iter(played.items()))
        names = self.by_seed[seed].names[moves.role]
        if isinstance(codec := self.by_seed[seed].codecs.action[moves.role], PickCodec):
            yield from self._picking(policy, played, codec)
            return
        for column in range(min(MOST_ACTIONS, len(names.actions))):
            yield Strategy(policy, names, column, played)

    def _picking(
        self, policy: str, played: dict[str, Moves], codec: PickCodec
    ) -> Iterator[Strategy]:
        """Which items it picks, and when it takes a fixed action. An item's index says nothing."""
        seed, moves = next(iter(played.items()))
        behaviour = self.by_seed[seed]
        items = {s: by_item(each, self.by_seed[s].codecs) for s, each in played.items()}
        if items := {s: each for s, each in items.items() if len(each.action)}:
            yield Strategy(
                policy, names_by_item(behaviour.codecs, moves.role), 0, items, is_flag=True
            )
        picks = {s: by_picked_item(each, self.by_seed[s].codecs) for s, each in played.items()}
        picks = {s: each for s, each in picks.items() if len(each.action)}
        own = behaviour.names[moves.role]
        names = replace(
            names_by_item(behaviour.codecs, moves.role), actions=own.actions, choices=own.choices
        )
        for column in range(1, min(MOST_ACTIONS, len(own.actions))) if picks else ():
            yield Strategy(policy, names, column, picks)
        if codec.fixed:
            names = replace(behaviour.names[moves.role], actions=[FIXED])
            yield Strategy(
                policy, names, 0, {s: by_fixed_action(m, codec) for s, m in played.items()}
            )


def require_known(labels: Labels, plans: list[Plan], groups: list[str]) -> None:
    """Refuses, before any play, a label that no chart of those plans could have."""
    known = [*groups, STEP, REWARD, FIXED, SHARE]
    for plan in plans:
        codecs, agents = Codecs.of(plan.env, plan.settings.adapter.mask_key), list(plan.env.agents)
        for role, codec in enumerate(codecs.action):
            kinds = [names_of, names_by_item] if isinstance(codec, PickCodec) else [names_of]
            for names in (kind(codecs, role) for kind in kinds):
                options = (name for name in labels.texts if name.split("=")[0] in names.actions)
                known += [*names.features, *names.actions, *options]
        if plan.env.open_ended:  # those that come later have other numbers
            stems = {agent.rstrip(digits) for agent in agents}
            agents += (name for name in labels.texts if name.rstrip(digits) in stems)
        known += [*agents, *(policy.label for policy in plan.policies)]
    labels.require_known(known, "bad-value")


def _part(strategy: Strategy) -> Part:
    names, words = strategy.names, []
    ranking = [(names.features[each], share) for each, share in strategy.ranking[:MOST_RANKED]]
    if names.features and not ranking:
        words.append("No feature of the observation varies.")
    if strategy.is_flag:
        words.append("Each item that could be picked counts once for each decision.")
    if strategy.column and any("[i]" in each and " " not in each for each in names.features[:1]):
        words.append("The features are those of the item that was picked.")
    if names.actions == [FIXED]:
        words.append("The fixed actions are numbered from 1, and 0 stands for any item.")
    if names.has_images:
        words.append("The observation's images are left out.")
    if strategy.column == MOST_ACTIONS - 1 and (hidden := names.actions[MOST_ACTIONS:]):
        words.append(f"Not drawn: {some(hidden)}.")
    return Part(f"{strategy.policy}: {strategy.action}", words, [*strategy.charts()], ranking)


def _ranking(part: Part, labels: Labels) -> list[str]:
    shares = ", ".join(f"{labels(feature)} {share:.0%}" for feature, share in part.ranking)
    return [f"The share of its variance that each feature explains: {shares}."] if shares else []


def write_page(
    folder: Path,
    title: str,
    overrides: list[str],
    sections: list[Section],
    warnings: list[str],
    labels: Labels,
) -> Path:
    is_alone = len(sections) == 1
    named = [
        chart.name if is_alone else f"{section.label[:24]} {chart.name}"
        for section in sections
        for part in section.parts
        for chart in part.charts
    ]
    stems, html = iter(drawing.file_stems(named)), markup.beginning(title)
    html += [f"<p>Played with {text(' '.join(overrides))}</p>"] if overrides else []
    if not is_alone:
        links = (f'<a href="#s{n}">{text(labels(s.label))}</a>' for n, s in enumerate(sections))
        html.append(f"<nav>{' '.join(links)}</nav>")
    html += map(markup.warning, warnings)
    for number, section in enumerate(sections):
        html += [] if is_alone else [f'<h2 id="s{number}">{text(labels(section.label))}</h2>']
        html.append(f"<p>{text(_counts(section))}</p>")
        for part in section.parts:
            heading, words = labels.of_parts(part.title), [*_ranking(part, labels), *part.words]
            html += [f"<h3>{text(heading)}</h3>", *(f"<p>{text(each)}</p>" for each in words)]
            lines = (f"{labels(name)}: {share:.0%}. {more}" for name, share, more in part.drivers)
            html += ["<ul>", *(f"<li>{text(each)}</li>" for each in lines), "</ul>"] * bool(
                part.drivers
            )
            figures = [_figure(chart, folder, next(stems), labels) for chart in part.charts]
            html += ['<div class="charts">', *figures, "</div>"]
    html += ["<h2>How to read this</h2>", f"<p>{text(METHOD)}</p>", "</html>\n"]
    write_text(folder / PAGE, "\n".join(html))
    return folder / PAGE


def _counts(section: Section) -> str:
    behaviours = list(section.by_seed.values())
    how = "greedy" if behaviours[0].greedy else "sampled"
    episodes = sum(behaviour.episodes for behaviour in behaviours)
    return f"{episodes:,} episodes with {how} actions, from seed {some(section.by_seed, 12)}."


def _figure(chart: Chart, folder: Path, stem: str, labels: Labels) -> str:
    """Writes the chart's files, and returns its HTML."""
    with writing(folder / stem), drawing.our_style():
        write_csv(folder / f"{stem}.csv", chart.rows())
        svg = drawing.save(chart.figure(labels), folder / f"{stem}.pdf")
    links = f'<a href="{stem}.pdf">PDF</a><a href="{stem}.csv">CSV</a>'
    caption = f"<figcaption>{text(chart.caption)}{links}</figcaption>"
    return f"<figure>{markup.image(svg, chart.name)}{caption}</figure>"
