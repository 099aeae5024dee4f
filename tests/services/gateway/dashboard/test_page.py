"""The page in Chromium, on a real gateway."""

import re
from pathlib import Path

import pytest
from playwright.sync_api import expect

from slicewise.events.status import Decision
from tests.e2e.cluster import EMULATED, GROWS, Cluster
from tests.services.gateway.dashboard.made_up import (
    HOSTILE,
    Fleet,
    attempt,
    gpu,
    job,
    node,
    outlook,
    output,
    sample,
    slice_,
    tenant,
)
from tests.services.gateway.served import serving

AUDIT = Path(__file__).with_name("audit.js").read_text()
VIEWS = {"gpus": "GPUs", "queue": "Queue", "jobs": "Jobs", "slow": "Slow GPUs", "tenants": "Tenants"}


def restarted(job_id, **fields):
    history = attempt("a", 1, outcome="restarted", peak_mib=4000), attempt("a", 2, size=2)
    found = job(
        job_id, "running", history=history, **{"decisions": (Decision(0, "restart", "it grew"),)} | fields
    )
    samples = [sample(found, t, 1024 * t, number) for number in (1, 2) for t in range(1, 5)]
    return found, [found, *samples, outlook(found, 3, 12288, 14336)]


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    with serving(str(tmp_path_factory.mktemp("fleet") / "bus")) as served:
        served.publish(*Fleet(gpus=1000, jobs=3000, queued=120).events, *restarted("grower")[1])
        served.operator = served.token("platform", operator=True)
        yield served


def test_every_view_is_legible_named_and_fits_in_light_dark_and_a_narrow_window(fleet, visitor):
    page, backgrounds = visitor.arrive(fleet.url, fleet.operator), set()
    for view, title in (VIEWS | {"job/default/default/grower": "grower"}).items():
        visitor.go(f"#/{view}", title)
        for scheme, width in ("light", 1280), ("dark", 360):
            page.emulate_media(color_scheme=scheme)
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate(AUDIT) == [], (view, scheme)
            backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(backgrounds) == 2
    page.evaluate("document.querySelector('h1').style.cssText = 'color: #444; min-width: 900px'")
    assert [fault.split(":")[0] for fault in page.evaluate(AUDIT)][:2] == ["faint", "too wide"]
    page.get_by_role("button", name="Light").click()
    page.reload()
    expect(page.locator("html")).to_have_css("color-scheme", "light")


def test_a_thousand_gpus_are_mapped_paged_and_filtered_by_links_that_survive_a_reload(fleet, visitor):
    page = visitor.arrive(fleet.url, fleet.operator)
    expect(page.locator(".map .cell")).to_have_count(1000)
    expect(page.locator("tbody tr")).to_have_count(48)
    page.get_by_label("Next page").click()
    expect(visitor.column("Node").first).to_have_text("node-6")
    page.get_by_label("Which GPUs").select_option("Out of service")
    page.get_by_role("searchbox").fill("cordoned")
    page.reload()
    expect(visitor.column("State")).to_have_text([re.compile("cordoned.*Xid 79")] * 6)
    expect(page.get_by_role("searchbox")).to_have_value("cordoned")
    visitor.go("#/gpus")
    page.locator(".map a").nth(7).click()
    expect(visitor.column("State")).to_have_text([re.compile("lost")] * 8)
    visitor.go("#/slow", "Slow GPUs")
    expect(page.get_by_role("table", name="Slow GPUs").locator("tbody tr")).to_have_count(8)
    visitor.go("#/jobs?page=banana&state=constructor&q=%", "Jobs")
    expect(page.get_by_text("Nothing matches")).to_be_visible()
    visitor.go("#/constructor", "Not found")


def test_the_keyboard_alone_signs_in_finds_a_job_and_reads_its_curve(fleet, visitor):
    visitor.expected_failures.append("401")
    page = visitor.arrive(fleet.url, at="#/queue")
    keys = page.keyboard
    for token in "wrong", f" {fleet.operator} ":
        visitor.tab_to(page.get_by_label("Token"))
        keys.insert_text(token)
        keys.press("Enter")
        if token == "wrong":
            expect(page.get_by_role("alert")).to_contain_text("does not accept")
    expect(page.get_by_role("heading", name="Queue")).to_be_focused()
    visitor.tab_to(visitor.column("Job").first.get_by_role("link"))
    keys.press("ArrowDown")
    expect(visitor.column("Job").nth(1).get_by_role("link")).to_be_focused()
    page.reload()
    expect(page.locator("h1")).to_have_text("Queue")
    visitor.tab_to(page.get_by_role("link", name=re.compile("^Jobs")))
    keys.press("Enter")
    expect(page.get_by_role("heading", name="Jobs")).to_be_focused()
    keys.type("/GROWer")
    expect(visitor.column("Job")).to_have_text(["grower"])
    visitor.tab_to(page.get_by_role("link", name="grower"))
    keys.press("Enter")
    visitor.tab_to(chart := page.get_by_role("slider"))
    for key in "Home", "ArrowRight", "ArrowRight":
        keys.press(key)
    reading = "Attempt 1 at 3s: 3.0 GiB of 9.5 GiB in use. Forecast peak 12.0 GiB, up to 14.0 GiB."
    expect(chart).to_have_attribute("aria-valuetext", reading)


def test_slices_change_live_and_the_focus_stays(gateway, visitor):
    first, second = (job(name, rank=(0, at)) for at, name in enumerate(["first", "second"]))
    gateway.publish(node("n1", gpu(0, slice_(1, 0), emulated=True)), node("n2", gpu(0)), first, second)
    page = visitor.arrive(gateway.url, gateway.token("default"))
    expect(page.get_by_role("img", name="idle: 1g.10gb")).to_be_visible()
    slices = (
        slice_(2, 0, first.key, 9984),
        slice_(2, 2, "default/other/secret", 5),
        slice_(4, 4, state="taken"),
    )
    gateway.publish(node("n1", gpu(0, *slices, emulated=True), drained="a new driver"))
    gateway.delete("nodes", "default/n2")
    expect(page.locator(".slices .slice")).to_have_text(["first2g.20gb50%", "busy2g.20gb", "stranger3g.40gb"])
    expect(page.locator("tbody tr")).to_have_text([re.compile("emulated.*draining.*a new driver")])

    visitor.go("#/queue", "Queue")
    page.get_by_role("link", name="second").focus()
    gateway.publish(second.model_copy(update={"rank": (-1, 1)}))
    expect(visitor.column("Job")).to_have_text(["second", "first"])
    expect(page.get_by_role("link", name="second")).to_be_focused()
    gateway.publish(job("second", "cancelled"))
    expect(page.get_by_role("table")).to_be_focused()


def test_users_text_stays_text(gateway, visitor):
    odd_id = f"a/b?c#d%{HOSTILE}"
    texts = {
        "reason": HOSTILE,
        "command": (HOSTILE,),
        "workload": HOSTILE,
        "image": HOSTILE,
        "array": HOSTILE,
    }
    found, events = restarted(odd_id, decisions=(Decision(0, "wait", HOSTILE),), **texts)
    bad_gpu = gpu(0, slice_(8, 0, found.key, 1), model=HOSTILE, slow=HOSTILE, slowdowns={HOSTILE: 2})
    waiting = [job(f"{HOSTILE}{number}", tenant=HOSTILE, **texts) for number in (1, 2)]
    log = output(found, f"\x1b[31m10%\r100%\x1b[0m\n{HOSTILE}")
    gateway.publish(*events, *waiting, node(HOSTILE, bad_gpu), tenant(HOSTILE), log)
    page = visitor.arrive(gateway.url, gateway.token("root", operator=True))
    shown = HOSTILE.replace("\x1b", r"\u001b").replace("\x07", r"\u0007").replace("\u202e", r"\u202e")

    def check():
        expect(page.locator("main")).to_contain_text(shown)
        assert page.evaluate("[window.pwned, document.querySelector('main :is(img, script)')]") == [
            None,
            None,
        ]

    for view, title in reversed(VIEWS.items()):
        visitor.go(f"#/{view}", title)
        check()
    page.locator("a.slice").click()
    page.reload()
    expect(page.locator("h1")).to_have_text(f"a/b?c#d%{shown}")
    expect(page.locator("pre span")).to_have_text(f"100% {shown}")
    check()


def test_it_says_when_it_is_empty_paused_cut_off_or_signed_out(gateway, visitor):
    visitor.expected_failures += ["ERR_INTERNET_DISCONNECTED", "401", "404"]
    page = visitor.arrive(gateway.url, gateway.token("vision"))
    assert "token" not in page.url
    advice = "No GPUs yet", "No job is waiting", "No jobs yet", "No speeds", "Nothing has been used"
    for view, text in zip(VIEWS, advice, strict=True):
        visitor.go(f"#/{view}")
        expect(page.locator(".empty")).to_contain_text(text)
    visitor.go("#/job/default/vision/absent")
    expect(page.locator(".empty")).to_contain_text("no such job")

    gateway.publish(node("n1", gpu(0), updated_s=0))
    visitor.go("#/gpus")
    expect(page.get_by_role("status")).to_contain_text("No news of pool default")
    page.get_by_role("button", name="pause").click()
    page.context.set_offline(True)
    page.get_by_role("button", name="resume").click()
    expect(page.get_by_role("status")).to_contain_text("cannot be reached")
    expect(visitor.column("Node")).to_have_text(["n1"])
    gateway.publish(node("n2", gpu(0)))
    page.context.set_offline(False)
    expect(visitor.column("Node")).to_have_text(["n1", "n2"])
    expect(page.get_by_role("status")).to_be_empty()

    gateway.delete("accounts", "vision")
    expect(page.get_by_role("alert")).to_contain_text("revoked")
    expect(page.locator("table")).to_have_count(0)


def test_a_real_job_that_grows_shows_its_forecast_and_its_restart(tmp_path, visitor):
    visitor.expected_failures.append("503")
    with Cluster(str(tmp_path / "state"), tmp_path) as cluster:
        cluster.start("dev", "dev", *EMULATED, "--state", cluster.address, "--listen", "127.0.0.1:0")
        page = visitor.arrive_at_dev(cluster)
        expect(visitor.column("Model")).to_have_text(["A100-40GBemulated"] * 2)
        visitor.go("#/jobs")
        cluster.client.submit(GROWS, id="grower", time_limit="20s", restart="early")
        page.get_by_role("link", name="grower").click()
        # On a loaded machine it may fill its slice before the forecast is acted on.
        expect(visitor.column("Outcome").first).to_have_text(re.compile("restarted|out of memory"))
        expect(page.locator(".chart .name")).to_contain_text(["1g.5gb", "0gb"])
        expect(page.locator(".chart .halo")).to_contain_text(["limit 4.8 GiB", "limit"])
        expect(page.locator(".chart g").first.locator(".band")).to_be_visible()
        expect(page.locator(".decisions .restart").first).to_be_visible()
        page.close()
