"""The dashboard as a person uses it, in Chromium."""

import hashlib
import re

from playwright.sync_api import expect

from fusetune_schemas.config import Decision, Trial
from fusetune_store import runs, tokens
from tests.dashboard.helpers import MARKUP, config_of, deep_network, fusion, store
from tests.fleet.fakes import OTHER_TARGET, TARGET, module


def upload(page, content, name="step.hlo", **fields):
    page.goto("/tune")
    page.get_by_label("Module").set_input_files({"name": name, "mimeType": "text/plain", "buffer": content})
    for label, value in fields.items():
        page.get_by_label(label).fill(value)
    press(page, "Tune")


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def download(page, name):
    with page.expect_download() as started:
        press(page, name)
    return started.value.suggested_filename, started.value.path().read_bytes()


def sign_in(page, headers):
    page.get_by_label("Token").fill(headers["Authorization"].removeprefix("Bearer "))
    page.keyboard.press("Enter")


def test_from_an_empty_install_to_a_downloaded_module(site, page):
    page.goto("/")
    expect(page.locator("h1")).to_have_text("Tune your first module")
    expect(page.locator("main")).to_contain_text(f"--server {page.url.rstrip('/')}")

    upload(page, module(name="jit_step", speedup=3), Budget="5", ranges="1:0:9, 0:-1:1")
    expect(page.get_by_role("status")).to_contain_text("Waiting for a worker")
    (job,) = site.get("/v1/jobs")["items"]
    assert (job["name"], job["options"]["budget"], len(job["options"]["ranges"])) == ("step.hlo", 5, 2)
    site.work()
    page.get_by_role("link", name="Open the config").click()
    expect(page.locator("#timing")).to_contain_text("3.00×")

    name, content = download(page, "Download .tuned")
    (entry,) = site.get("/v1/configs")["items"]
    assert (name, hashlib.sha256(content).hexdigest()) == ("jit_step.tuned", entry["sha256"])
    expect(page.locator("#use")).to_contain_text('fusetune.load("jit_step.tuned")')

    upload(page, module(name="jit_step", speedup=3), ranges="0:-1:1 1:0:9")
    expect(page.get_by_role("status")).to_contain_text("answered from the cache")
    page.get_by_role("link", name="Overview").click()
    expect(page.locator(".tiles")).to_contain_text(re.compile(r"3.00×.*hit rate\s*50%", re.DOTALL))


def test_a_job_is_watched_and_cancelled(site, page):
    upload(page, module())
    page.get_by_role("button", name="Cancel").focus()
    (delivery,) = site.deliveries()
    with site.database.write() as connection:
        runs.claim(connection, delivery, site.worker.id)
        runs.report(connection, delivery, 0.4, "searching")
    expect(page.get_by_role("status")).to_contain_text("searching40%")
    page.keyboard.press("Enter")  # The refresh has left the focus on the button.
    expect(page.get_by_role("status")).to_contain_text("This job was cancelled")
    assert site.get("/v1/stats")["runs"]["cancelled"] == 1


def test_watching_outlasts_a_broken_connection(site, page):
    upload(page, module())
    expect(page.get_by_role("status")).to_contain_text("Waiting")
    page.context.set_offline(True)
    expect(page.get_by_role("alert")).to_have_text("The service does not answer.")
    site.work()
    page.context.set_offline(False)
    expect(page.get_by_role("status")).to_contain_text("2.00×")
    expect(page.get_by_role("alert")).to_be_hidden()


def test_a_refused_upload_and_a_failed_job_say_why(site, page):
    upload(page, module(), ranges="labels")
    expect(page.get_by_role("alert")).to_contain_text("'labels' is not PARAMETER:LOW:HIGH")
    upload(page, b"<b id=injected>", name=MARKUP.replace("/", ""))
    expect(page.locator("h1")).to_have_text(MARKUP.replace("/", ""))
    site.work()
    expect(page.get_by_role("status")).to_contain_text("Not a module: <b id=injected>")
    expect(page.locator("#injected")).to_have_count(0)


def test_configs_are_searched_filtered_sorted_and_paged(site, page):
    for index in range(30):
        store(site, config_of(f"layer_{index:02}", speedup=1 + index))
    store(site, config_of("on_the_loom", target=OTHER_TARGET))
    names = page.locator("#results .name")
    page.goto("/configs")
    page.get_by_role("link", name="Speed-up").click()
    expect(names.first).to_have_text("layer_29")
    page.get_by_role("link", name="Next").click()
    expect(names).to_have_count(6)
    expect(names.last).to_have_text("layer_00")
    page.get_by_label("Search").fill("LAYER_1")
    expect(names).to_have_text([f"layer_{index}" for index in range(19, 9, -1)])
    page.get_by_label("Target").select_option(OTHER_TARGET.id)
    expect(page.locator("#results")).to_contain_text("No config matches")
    page.get_by_label("Search").fill("")
    expect(names).to_have_text(["on_the_loom"])
    page.reload()
    expect(names).to_have_text(["on_the_loom"])


def test_five_hundred_fusions_are_explored_by_keyboard(site, page):
    refusal = Decision(
        stage="loop",
        producer="fusion.250/exp",
        consumer="fusion.251/add",
        accepted=False,
        reason="recomputes",
    )
    page.goto(store(site, config_of("deep", deep_network(500), decisions=(refusal,))))
    panel, chosen = page.locator("#fusion"), page.locator(".box[aria-current]")
    expect(panel.locator("h2")).to_have_text("fusion.499")
    page.locator(".canvas").evaluate("canvas => canvas.scrollIntoView()")
    expect(chosen).to_be_in_viewport()

    page.get_by_label("Search the fusions").fill("fusion.250/")
    expect(page.locator("#fusion-list .name")).to_have_text(["fusion.250"])
    page.locator("#row-250").press("Enter")
    expect(panel.locator("h2")).to_have_text("fusion.250")
    for words in ("1.25 ms", "64%", "1.0e-07", "rows 4", "recomputes", "has a NaN"):
        expect(panel).to_contain_text(words)
    expect(page.locator("#ops")).to_contain_text("exponentialfusion.250/exp")

    panel.get_by_text("4 candidates").press("Enter")
    chosen.focus()
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(panel.locator("h2")).to_have_text("fusion.251")
    expect(chosen).to_be_focused()
    expect(panel.get_by_text("has a NaN")).to_be_visible()
    expect(page.locator("#fusion-list .name")).to_have_text(["fusion.250"])
    assert download(page, "Download the source") == ("kernel-251.txt", b"launch 8 programs")


def test_two_targets_are_compared(site, page):
    here = store(site, config_of("net", [fusion("a"), fusion("b")]))
    store(site, config_of("net", [fusion("a", knobs={"warps": 8})], target=OTHER_TARGET, speedup=6))
    page.goto(here)
    page.get_by_role("link", name="Compare").click()
    expect(page.locator(".headline")).to_have_text("3.00× in favour of B, once tuned")
    expect(page.locator("#facts")).to_contain_text("DeviceAbacusLoom")
    expect(page.locator("#pairs tbody td:last-child")).to_contain_text(["warps=8", "not fused this way"])
    page.get_by_label("Config B").select_option(here.removeprefix("/configs/"))
    expect(page.locator(".headline")).to_contain_text("Level")


def test_markup_stays_text_and_every_page_fits_a_phone(site, page):
    long = MARKUP + "x" * 100
    target = TARGET.model_copy(update={"device": long, "jaxlib": MARKUP, "xla_flags": long})
    trial = Trial(knobs={MARKUP: 1}, verdict="pruned", seconds=1, reason=long)
    first = fusion(long, ops=[MARKUP], sources=[long], knobs={MARKUP: 1}, trials=[trial])
    refusal = Decision(stage="loop", producer=long, consumer=MARKUP, accepted=False, reason=long)
    fusions = [first, fusion("kept", long, knobs=None, reason=long)]
    config = config_of(long, fusions, target=target, reason=long, decisions=(refusal,))
    path = store(site, config, source=long)
    store(site, config_of(long, fusions))
    job = site.submit(name=long, target=target.id).json()["id"]

    page.set_viewport_size({"width": 360, "height": 740})
    others = ("/", "/configs", f"/compare?left={config.id}", "/jobs", f"/jobs/{job}", "/tune")
    for each in (*others, f"{path}?fusion=1", f"{path}?fusion=0"):
        page.goto(each)
        page.locator("details").evaluate_all("all => all.forEach(details => details.open = true)")
        expect(page.locator("main")).to_contain_text(long)
        expect(page.locator("#injected, main img")).to_have_count(0)
        assert page.locator("html").evaluate("html => html.scrollWidth") == 360, each
    expect(page.locator("#kernel code")).to_have_text(long)


def test_signing_in_and_out(site, page):
    path = store(site, config_of("private", [fusion("a")]))
    reader = site.add_token("ada", "read")
    page.goto(path)
    sign_in(page, {"Authorization": "Bearer wrong “token”"})
    expect(page.get_by_role("alert")).to_contain_text("unknown or revoked")
    sign_in(page, reader)
    expect(page.locator("h1")).to_have_text("private")
    expect(page.get_by_role("button", name="Revoke")).to_have_count(0)
    assert download(page, "Download .tuned")[1].startswith(b"PK")
    assert page.context.cookies() == [] and page.evaluate("localStorage.length") == 0

    page.get_by_role("link", name="Tune", exact=True).click()
    expect(page.locator("main")).to_contain_text("This token may only read")
    press(page, "Sign out")
    page.get_by_label("Stay signed in").check()
    sign_in(page, reader)
    expect(page.locator("h1")).to_have_text("Tune a module")
    tab = page.context.new_page()
    tab.goto(path)
    expect(tab.locator("h1")).to_have_text("private")

    with site.database.write() as connection:
        tokens.revoke(connection, "ada")
    tab.reload()
    expect(tab.get_by_label("Token")).to_be_visible()
    assert tab.evaluate("localStorage.length") == 0


def test_an_admin_pins_and_revokes(site, page):
    path = store(site, config_of())
    admin = site.add_token("root", "admin")
    page.goto(path)
    sign_in(page, admin)
    press(page, "Pin")
    expect(page.get_by_role("button", name="Unpin")).to_be_visible()
    page.on("dialog", lambda dialog: dialog.accept())
    press(page, "Revoke")
    expect(page.locator("#problem")).to_contain_text("was revoked")


def test_the_theme_follows_the_system_until_switched(page):
    dark, light = "rgb(14, 17, 22)", "rgb(245, 246, 248)"
    page.emulate_media(color_scheme="dark")
    page.goto("/")
    expect(page.locator("html")).to_have_css("background-color", dark)
    press(page, "Switch between light and dark")
    page.reload()
    expect(page.locator("html")).to_have_css("background-color", light)
