"""The dashboard in Chromium, and `top`, at 1,000 GPUs and 100,000 jobs.

The fleet is made up, and is published on an embedded bus to a real gateway. An update is a second's worth:
an eighth of the nodes with new readings on every slice, and 20 jobs that end.
"""

import logging
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from playwright.sync_api import Page

from benchmarks.report import SLICEWISE, print_markdown, spread_ms
from slicewise.events.base import Event
from slicewise.service.runner import configure_logging
from tests.services.gateway.dashboard.browser import running_browser
from tests.services.gateway.dashboard.made_up import Fleet, attempt, job, sample
from tests.services.gateway.served import serving

GPUS, JOBS, QUEUED = 1000, 100_000, 10_000
VISITS, UPDATES = 5, 10
SAMPLES = 86_400
SEARCHES = ("seed 99999", "embed-9999", "train-9998", "sweep-9997", "serve-9996", "evaluate-9995")
_RECEIVED = "performance.getEntries().reduce((sum, entry) => sum + (entry.transferSize ?? 0), 0)"
# The page times its own drawing. Asking for a size adds the browser's layout to that.
_WATCH_DRAWS = """() => {
    window.draws = [];
    const measure = performance.measure.bind(performance);
    performance.measure = (...given) => (document.body.offsetHeight, draws.push(measure(...given).duration));
    performance.clearResourceTimings();
}"""


def update(fleet: Any, step: int) -> Iterator[Event]:
    for node in fleet.nodes[step % 8 :: 8]:
        gpus = (
            replace(
                gpu,
                slices=tuple(
                    replace(s, used_mib=s.used_mib and s.used_mib * (1 - step / 99)) for s in gpu.slices
                ),
            )
            for gpu in node.gpus
        )
        yield node.model_copy(update={"gpus": tuple(gpus), "updated_s": time.time() + 600})
    queued = [one for one in fleet.jobs if one.state == "queued"]
    for ending in queued[20 * step : 20 * step + 20]:
        yield ending.model_copy(update={"state": "cancelled", "rank": ()})


def seconds(action: Callable[..., object], *arguments: object) -> float:
    began_s = time.perf_counter()
    action(*arguments)
    return time.perf_counter() - began_s


def show(page: Page, address: str, selector: str = "tbody tr") -> None:
    page.goto(address)
    page.wait_for_selector(selector)


def search(page: Page, words: str) -> None:
    with page.expect_response(lambda response: words.replace(" ", "+") in response.url):
        page.get_by_role("searchbox").fill(words)


def updates(page: Page, served: Any, fleet: Any) -> tuple[list[float], float]:
    """The slowest drawing after each update, and the bytes received for one."""
    page.evaluate(_WATCH_DRAWS)
    draws_s, before = [], page.evaluate(_RECEIVED)
    for step in range(1, UPDATES + 1):
        served.publish(*update(fleet, step))
        page.wait_for_selector(f"nav :text-is('{QUEUED - 20 * step:,}')")
        draws_s.append(page.evaluate("Math.max(...draws.splice(0))") / 1000)
    return draws_s, (page.evaluate(_RECEIVED) - before) / UPDATES


def measure(served: Any, browser: Any, fleet: Any) -> Iterator[list[str]]:
    link, visits_s = f"{served.url}/#token={served.token('operator', operator=True)}", []
    for _ in range(1 + VISITS):
        for context in browser.contexts:
            context.close()
        page = browser.new_page(viewport={"width": 1440, "height": 900})
        visits_s.append(seconds(show, page, link))
    first_kib = f"{page.evaluate(_RECEIVED) / 1024:.0f}"
    yield ["First view, just after the gateway's start", *spread_ms(visits_s[:1]), first_kib]
    yield ["First view, with an empty browser cache", *spread_ms(visits_s[1:]), first_kib]
    draws_s, received = updates(page, served, fleet)
    yield ["Applying an update, layout included", *spread_ms(draws_s), f"{received / 1024:.1f}"]
    for view in "Queue", "Jobs":
        took_s = seconds(show, page, f"{served.url}/#/{view.lower()}", f"table[aria-label={view}]")
        yield [f"Opening {view}", *spread_ms([took_s]), ""]
    searches_s = [seconds(search, page, words) for words in SEARCHES]
    yield ["The gateway's first search of all jobs", *spread_ms(searches_s[:1]), ""]
    yield ["Later searches, with the pause for typing", *spread_ms(searches_s[1:]), ""]
    long_job = job("long", "running", history=(attempt("long"),))
    served.publish(long_job, *(sample(long_job, at, 1000 + at % 600) for at in range(SAMPLES)))
    took_s = seconds(show, page, f"{served.url}/#/job/{long_job.key}", "[aria-valuetext*='23h 59m']")
    yield [f"A job's whole curve, of {SAMPLES:,} samples", *spread_ms([took_s]), ""]
    page.close()
    top = [SLICEWISE, "top", "--once", "--bus", served.address]
    top_s = seconds(lambda: subprocess.run(top, check=True, capture_output=True))
    yield ["`top --once`, on the bus", *spread_ms([top_s]), ""]


if __name__ == "__main__":
    configure_logging(logging.WARNING)
    made_up = Fleet(GPUS, JOBS, QUEUED)
    with tempfile.TemporaryDirectory() as folder, serving(folder) as gateway, running_browser() as chromium:
        events = made_up.events
        for start in range(0, len(events), 5000):
            gateway.publish(*events[start : start + 5000])
        # The finished jobs would only give this process's garbage collector work that a gateway's has not.
        made_up.jobs = [one for one in made_up.jobs if one.state == "queued"]
        del events
        print_markdown(
            ["", "Median ms", "Least", "Greatest", "KiB received"], measure(gateway, chromium, made_up)
        )
