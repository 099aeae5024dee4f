"""The alert rules, the dashboard and the manual speak of metrics that exist, and the alerts fire."""

import json
import re

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from slicewise.bus import open_bus
from slicewise.service.vitals import Vitals
from slicewise_cli.serving.monitor import Monitor
from slicewise_placement.shell.metrics import PoolMetrics
from slicewise_placement.shell.steps import StepFinder
from tests.deploy.deployment import DEPLOY, run_tool
from tests.paths import ROOT
from tests.services.placement.rig import Rig

ALERTS = DEPLOY / "monitoring/alerts.yml"
RULES = [rule for group in yaml.safe_load(ALERTS.read_text())["groups"] for rule in group["rules"]]
PANELS = json.loads((DEPLOY / "monitoring/grafana.json").read_text())["panels"]
QUERIES = [target["expr"] for panel in PANELS for target in panel["targets"]]
# For each alert: series that set it off within an hour, then series that must not.
CASES = {
    "NoLeader": ({"leader": "1 1 stale"}, {'leader{i="a"}': "1 0x60", 'leader{i="b"}': "0 1x60"}),
    "ServiceDown": ({"info": "1 stale", "ready": "1 stale"}, {"info": "1x60", "ready": "1x57 0 0 0"}),
    "InstanceNotReady": ({"ready": "0x60"}, {"ready": "0x30 1x30"}),
    "Reconnecting": ({"reconnects_total": "0+2x60"}, {"reconnects_total": "90x55 92x5"}),
    "FallingBehind": (
        {"consumer_lag": "2000x54 stale 2000x4"},
        {'consumer_lag{component="predictor"}': "2000x60"},
    ),
    "SlowCommits": tuple(
        {
            'commit_seconds_bucket{le="1.0"}': f"0+{quick}x60",
            'commit_seconds_bucket{le="2.5"}': "0+100x60",
            'commit_seconds_bucket{le="+Inf"}': "0+100x60",
        }
        for quick in (50, 99)
    ),
    "MessagesRejected": tuple(
        {f'rejected_messages_total{{component="{name}"}}': "0x55 1x5"} for name in ("placement", "admission")
    ),
    "NodeLost": ({'nodes{state="lost"}': "1x60"}, {'nodes{state="drained"}': "1x60"}),
    "GpuCordoned": ({'gpus{state="cordoned"}': "1x60"}, {'gpus{state="cordoned"}': "1x30 0x30"}),
    "SlowGpu": ({"slow_gpus": "1x60"}, {"slow_gpus": "0x50 1x10"}),
    "WaitingBesideIdleGpus": tuple(
        {"longest_wait_seconds": "3600+60x60", 'gpus{state="idle"}': f"{idle}x60"} for idle in (1, 0)
    ),
    "MostJobsFail": tuple(
        {'jobs_ended_total{state="failed"}': "0+2x60", 'jobs_ended_total{state="succeeded"}': f"0+{good}x60"}
        for good in (1, 9)
    ),
}


@pytest.fixture
async def exported(tmp_path):
    async def lag():
        return 0

    rig, metrics = Rig(), PoolMetrics("default")
    rig.terms("ann", quota_gpus=1)
    metrics.core = rig.core
    # Series by reason exist only once a job has had one.
    finder = StepFinder(rig.core.store.jobs, rig.core.store.meta)
    rig.submit("held", hold=True)
    rig.submit("too-large", gpus=9)
    metrics.committed(finder.steps(list(rig.core.store.jobs)), 0)
    services = [
        Vitals("placement", lag=lag, metrics=metrics.collect),
        Vitals("admission"),
        Vitals("predictor", lag=lag),
    ]
    async with open_bus(tmp_path, create=True) as bus:
        page = await Monitor(bus, services).answer("/metrics")
    return [sample for family in text_string_to_metric_families(page.text) for sample in family.samples]


def test_every_series_and_label_that_is_named_is_exported(exported):
    for query in [*QUERIES, *(rule["expr"] for rule in RULES)]:
        labels = set()
        for name, selector in re.findall(r"(slicewise_\w+)(\{.*?\})?", query):
            series = [sample.labels for sample in exported if sample.name == name]
            assert series, name
            for label, wanted in re.findall(r'(\w+)(?:=~?|!=)"([^$"]+)"', selector):
                assert set(wanted.split("|")) <= {each[label] for each in series}, query
            labels |= series[0].keys()
        assert labels and set(re.findall(r"\w+", " ".join(re.findall(r"by \((.*?)\)", query)))) <= labels, (
            query
        )


def test_the_manual_lists_every_metric_and_alert(exported):
    page = (ROOT / "docs/monitoring.md").read_text()
    names = {
        re.sub("^slicewise_|_(bucket|sum|count)$", "", s.name) for s in exported if "slicewise" in s.name
    }
    rows = re.findall(r"^\| (`\w+`(?:, `\w+`)*) \|", page, re.MULTILINE)
    assert set(re.findall(r"\w+", " ".join(rows))) == names | CASES.keys()


def test_promtool_finds_that_each_alert_fires_and_rests(tmp_path):
    assert [rule["alert"] for rule in RULES] == [f"Slicewise{name}" for name in CASES]
    firing = [{"labels": f'{{alertname="{rule["alert"]}"}}', "value": 1} for rule in RULES]
    asked = {"expr": 'count by (alertname) (ALERTS{alertstate="firing"})', "eval_time": "60m"}
    tests = [
        {
            "interval": "1m",
            "input_series": [
                {"series": _kept_apart(series, name), "values": values}
                for name, pair in CASES.items()
                for series, values in pair[side].items()
            ],
            "promql_expr_test": [asked | {"exp_samples": expected}],
        }
        for side, expected in enumerate((firing, []))
    ]
    (tmp_path / "tests.json").write_text(json.dumps({"rule_files": [str(ALERTS)], "tests": tests}))
    run_tool("promtool", "test", "rules", tmp_path / "tests.json")


def _kept_apart(series, case):
    name, _, labels = series.rstrip("}").partition("{")
    component = "" if "component" in labels else f'component="{case}",'
    return f'slicewise_{name}{{pool="{case}",{component}{labels}}}'


def test_promtool_accepts_the_dashboards_queries(tmp_path):
    rules = [
        {"record": f"panel:{number}", "expr": query.replace("$__rate_interval", "1m")}
        for number, query in enumerate(QUERIES)
    ]
    (tmp_path / "rules.json").write_text(json.dumps({"groups": [{"name": "panels", "rules": rules}]}))
    run_tool("promtool", "check", "rules", ALERTS, tmp_path / "rules.json")
