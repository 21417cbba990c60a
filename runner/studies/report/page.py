"""A study as one HTML file with no scripts and nothing to fetch."""

from __future__ import annotations

from runner.studies.report import tables
from runner.studies.report.charts import AGGREGATE
from runner.studies.report.groups import differing_keys
from runner.studies.report.markup import beginning, image, table, text, warning
from runner.studies.report.statistics import ENOUGH_SEEDS
from runner.studies.report.study import Study

CAPTIONS = {
    "curves": "learning curves",
    "final": "final evaluation",
    "difference": "difference from the baseline",
    "x": "against what --x names",
    "iqm": "interquartile mean",
    "profile": "performance profile",
    "x-difference": "difference from the baseline, against the setting",
}


def render(study: Study, title: str, pictures: dict[str, dict[str, bytes]]) -> str:
    """The page's HTML. `pictures` holds the SVGs by tag and chart."""
    finished = len({run.folder for group in study.groups for run in group.finished})
    counts = f"Groups: {len(study.groups)}. Finished runs: {finished}."
    if study.left_out:
        counts += f" Left out: {len(study.left_out)}."
    if study.options.evaluation is not None:
        counts += f" Evaluation: {study.options.evaluation}."
    if study.baselines:
        counts += f" Baseline: {study.labels(study.baselines.name)}."
    names = [text(study.labels(tag)) for tag in study.shown]
    links = [f'<a href="#metric-{n}">{name}</a>' for n, name in enumerate(names)]
    parts = [*beginning(title), f"<p>{text(counts)}</p>", f"<nav>{' '.join(links)}</nav>"]
    parts += map(warning, study.warnings)
    if study.left_out:
        parts += ["<h2>Runs left out</h2>", table(tables.left_out_table(study))]
    if rows := tables.constraint_table(study):
        parts += ["<h2>Constraints</h2>", table(rows, "figures")]
    if aggregate := study.aggregate:
        lacking = f"Left out are {aggregate.left_out} more, which lack a method or tell none apart."
        parts += [
            f"<h2>Over {aggregate.envs} envs</h2>",
            f"<p>{lacking}</p>" * bool(aggregate.left_out),
        ]
        for caption, rows in tables.aggregate_tables(study).items():
            parts += [f"<p>{text(caption)}</p>", table(rows, "figures")]
        parts += _charts(AGGREGATE, pictures[AGGREGATE])
    for n, tag in enumerate(study.shown):
        parts += [f'<h2 id="metric-{n}">{names[n]}</h2>', *metric(study, tag, pictures[tag])]
    if keys := differing_keys(study.groups):
        trained = [group for group in study.groups if not group.is_rule]
        rows = [[key, *(group.setting(key) for group in trained)] for key in keys]
        header = ["setting", *(group.label for group in trained)]
        parts += ["<h2>Settings that differ</h2>", table([header, *rows])]
    parts += ["<h2>How to read this</h2>", f"<p>{text(method(study))}</p>", "</html>\n"]
    return "\n".join(parts)


def _charts(name: str, pictures: dict[str, bytes]) -> list[str]:
    images = [image(svg, f"{name}: {CAPTIONS[chart]}", chart) for chart, svg in pictures.items()]
    return ['<div class="charts">', *images, "</div>"]


def metric(study: Study, tag: str, pictures: dict[str, bytes]) -> list[str]:
    """The HTML of one metric's section: its table, its charts and each seed's value."""
    parts = [table(tables.metric_table(study, tag), "figures"), *_charts(tag, pictures)]
    if values := [
        [study.labels(result.group.label), seed, f"{value:.6g}"]
        for result in study.results[tag]
        for seed, value in result.values.items()
    ]:
        seeds = table([["group", "seed", "value"], *values], "figures")
        parts.append(f"<details><summary>Each seed's value</summary>{seeds}</details>")
    return parts


def method(study: Study) -> str:
    """The paragraph that says how the figures were worked out."""
    which = "final" if study.options.evaluation is None else "named"
    return (
        f"Each seed is one sample. Tables give the {which} evaluation's mean and its Student-t "
        f"{study.interval}. Where two groups' seeds met the same episodes, their difference is "
        "paired, so that the episodes' luck cancels; otherwise it has Welch's interval. A verdict "
        "on a difference needs "
        f"{ENOUGH_SEEDS} seeds on both sides. 'Cannot tell' means that the interval includes zero, "
        "not that the groups are equal. Intervals are not corrected for the number of comparisons. "
        "Curves come from training episodes, averaged within bins of steps; "
        "they are dotted where only some seeds have data, and "
        "a dashed level line is a group that did not train."
    )
