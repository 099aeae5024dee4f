"""One HTML file that needs nothing else. Its content security policy lets only its own script run."""

import base64
import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from html import escape
from importlib.resources import files

from slicewise.gpu.cluster import Cluster
from slicewise_sim.engine.modelled import ModelledJob
from slicewise_sim.reports.compare import charts
from slicewise_sim.reports.compare.columns import POWER_MODEL, Column, amount, cautions, changes, columns_for
from slicewise_sim.reports.compare.summary import Plots, Summary
from slicewise_sim.reports.compare.timeline import pack

_MAX_TENANTS = 12


@dataclass(frozen=True)
class Comparison:
    workload: str
    setting: str
    """The cluster and the options, in a line."""
    cluster: Cluster
    jobs: Sequence[ModelledJob]
    summaries: Sequence[Summary]
    assumptions: Sequence[str]

    @property
    def notes(self) -> list[str]:
        return [*cautions(self.summaries), *self.assumptions]


def render(comparison: Comparison) -> str:
    summaries = comparison.summaries
    style, script = (
        files(__package__).joinpath(name).read_text("utf-8") for name in ("report.css", "report.js")
    )
    script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{script_hash}'"
    plots = {summary.name: summary.plots for summary in summaries if summary.plots}
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<title>slicewise compare: {escape(comparison.workload)}</title>
<style>{style}</style>
<main>
<header><p class="quiet">slicewise compare</p><h1>{escape(comparison.workload)}</h1>
<p>{escape(comparison.setting)}</p></header>
{_headline(summaries[0], summaries[-1])}
{_each("aside", cautions(summaries))}
{_figures(summaries)}
{_charts(plots)}
{_timeline(comparison, plots)}
{_energy(summaries)}
<section><h2>Assumptions</h2><ul>{_each("li", [*comparison.assumptions, POWER_MODEL])}</ul></section>
</main>
<script>{script}</script>
</html>
"""


def _each(tag: str, texts: Iterable[str]) -> str:
    return "".join(f"<{tag}>{escape(text)}</{tag}>" for text in texts)


def _key(number: int, name: str) -> str:
    return f'<i class="key {charts.series_class(number)}"></i>{escape(name)}'


def _headline(first: Summary, last: Summary) -> str:
    cards = "".join(
        f'<div class="card"><span class="quiet">{change.title}</span>'
        f'<b class="{"" if abs(change.share) < 0.005 else "better" if change.better else "worse"}">'
        f"{change.percent}</b><span>{change.before} &rarr; {change.after}</span></div>"
        for change in changes(first, last)
    )
    title = f"<code>{escape(last.name)}</code> against <code>{escape(first.name)}</code>"
    return cards and f'<section><h2>{title}</h2><div class="cards">{cards}</div></section>'


def _figures(summaries: Sequence[Summary]) -> str:
    columns = columns_for(summaries)
    head = "".join(f'<th title="{escape(column.meaning)}">{column.title}</th>' for column in columns)
    rows = "".join(
        f"<tr><th>{_key(number, summary.name)}</th>"
        f"{''.join(_cell(column, summary, summaries) for column in columns)}</tr>"
        for number, summary in enumerate(summaries)
    )
    meanings = "".join(f"<dt>{column.title}</dt><dd>{escape(column.meaning)}</dd>" for column in columns)
    return (
        f'<section><h2>Figures</h2><div class="scroll"><table id="figures"><tr><th>Run</th>{head}</tr>{rows}'
        f"</table></div><details><summary>What the columns mean</summary><dl><dt>Run</dt><dd>Policy, sizing "
        f"and order; a part left out is <code>default</code>.</dd>{meanings}</dl></details></section>"
    )


def _cell(column: Column, summary: Summary, summaries: Sequence[Summary]) -> str:
    most = max(other.figures[column.key] or 0 for other in summaries)
    share = (summary.figures[column.key] or 0) / (most or 1)
    return f'<td>{column.cell(summary)}<i class="bar" style="width:{share:.0%}"></i></td>'


def _charts(plots: dict[str, Plots]) -> str:
    over_time = charts.time_axis(max(run.span_s for run in plots.values()))
    drawn = []
    for title, lines in {
        "GPUs held": [(name, run.gpus_held) for name, run in plots.items()],
        "Jobs waiting": [(name, run.jobs_waiting) for name, run in plots.items()],
    }.items():
        most = max((level for _, points in lines for _, level in points), default=0)
        drawn.append(charts.line_chart(title, lines, over_time, charts.count_axis(most)))
    for title, lines in {
        "Jobs first started within": [(name, run.waits_s) for name, run in plots.items()],
        "Jobs completed within": [(name, run.completions_s) for name, run in plots.items()],
    }.items():
        times_s = [time_s for _, points in lines for time_s, _ in points] or [0]
        axis = charts.log_time_axis(min(times_s), max(times_s))
        drawn.append(charts.line_chart(title, lines, axis, charts.share_axis(), steps=True))
    legend = "".join(
        f'<button data-run="{number}" aria-pressed="true">{_key(number, name)}</button>'
        for number, name in enumerate(plots)
    )
    return (
        f'<section><h2>Plots</h2><div id="legend" class="buttons">{legend}<span class="quiet">Click a run to '
        f'hide it.</span></div><div id="charts">{"".join(drawn)}</div></section>'
    )


def _timeline(comparison: Comparison, plots: dict[str, Plots]) -> str:
    runs = {name: (run.timeline, run.span_s) for name, run in plots.items() if run.timeline}
    if not runs:
        return ""
    gpus = [f"{node} GPU {i}" for node, entries in comparison.cluster.items() for i in range(len(entries))]
    shared = {
        "gpus": gpus,
        "jobs": [job.name for job in comparison.jobs],
        "spanS": max(span_s for _, span_s in runs.values()),
    }
    tabs = "".join(
        f'<button data-bars="{timeline.packed}">{escape(name)}</button>'
        for name, (timeline, _) in runs.items()
    )
    cut = [
        f"{name} has too many attempts, so only {timeline.gpus_shown:,} of {len(gpus):,} GPUs are drawn."
        for name, (timeline, _) in runs.items()
        if timeline.gpus_shown < len(gpus)
    ]
    return f"""<section id="timeline" data-shared="{pack(shared)}"><h2>Timeline of the slices</h2>
<div class="buttons">{tabs}<button id="reset" disabled>Show all</button></div>
<noscript><p>The timeline needs JavaScript.</p></noscript>
<div class="stage"><canvas role="img" aria-label="Which slice of which GPU was held when"></canvas>
<div id="box" hidden></div><div id="tip" hidden></div></div>
<p class="sizes"><span><i class="size-0"></i>an eighth of a GPU</span>
<span><i class="size-1"></i>a quarter</span>
<span><i class="size-2"></i>a half</span><span><i class="size-3"></i>more</span>
<span><i class="lost"></i>crashed, failed or restarted</span>
<span><i class="moved"></i>moved or preempted</span></p>
<p class="quiet">Each row is a GPU, with its memory from top to bottom. Drag a box to zoom in, and point at a
bar for its job. The zoom stays when you change the run.</p>{_each("p", cut)}</section>"""


def _energy(summaries: Sequence[Summary]) -> str:
    first = summaries[0].energy_kwh_by_tenant
    tenants = sorted(first, key=lambda tenant: -first[tenant])
    groups = {tenant: [tenant] for tenant in tenants[:_MAX_TENANTS]}
    if others := tenants[_MAX_TENANTS:]:
        groups[f"{len(others):,} more"] = others
    rows = {
        title: [sum(summary.energy_kwh_by_tenant[tenant] for tenant in group) for summary in summaries]
        for title, group in groups.items()
    }
    totals = [summary.figures["energy_kwh"] or 0.0 for summary in summaries]
    rows["Empty GPUs"] = [
        max(0.0, total - sum(summary.energy_kwh_by_tenant.values()))
        for total, summary in zip(totals, summaries, strict=True)
    ]
    rows["In all"] = totals
    head = _each("th", ["Tenant", *(summary.name for summary in summaries)])
    body = "".join(
        f"<tr>{_each('th', [title])}{_each('td', map(amount, kwh))}</tr>" for title, kwh in rows.items()
    )
    return (
        f'<section><h2>Energy, kWh</h2><div class="scroll"><table id="energy"><tr>{head}</tr>{body}</table>'
        '</div><p class="quiet">What empty GPUs draw could be saved by switching them off.</p></section>'
    )
