"""What the pages answer, with no browser."""

import subprocess
import sys

import pytest

from fusetune_schemas.config import Outcome, Timing, Trial
from fusetune_store import retention
from tests.dashboard.helpers import config_of, fusion, store


def test_every_page_needs_a_token_once_there_is_one(site):
    config = config_of("secret_model", [fusion("a")])
    job = site.submit(name="secret_file").json()["id"]
    paths = [
        "/",
        "/configs",
        store(site, config),
        f"/compare?left={config.id}",
        "/jobs",
        f"/jobs/{job}",
        "/tune",
    ]
    token = site.add_token("reader", "read")
    for path in paths:
        refused, allowed = site.http.get(path), site.http.get(path, headers=token)
        assert (refused.status_code, allowed.status_code) == (401, 200)
        assert "Sign in" in refused.text and "secret" not in refused.text
        for response in (refused, allowed):
            policy = response.headers["content-security-policy"]
            assert "default-src 'none'" in policy and "unsafe" not in policy


@pytest.mark.parametrize("headers", [{"Host": "elsewhere.test"}, {"Origin": "http://elsewhere.test"}])
def test_other_sites_are_kept_out_as_from_the_api(site, headers):
    assert site.http.get("/configs", headers=headers).status_code == 403


@pytest.mark.parametrize(
    ("path", "status", "words"),
    [
        ("/configs/nothing", 404, "There is no config"),
        ("/jobs/no%3Fthing", 422, "job_id"),
        ("/compare?left=../jobs", 422, "left"),
        ("/configs?sort=colour", 422, "sort"),
        ("/compare", 422, "left"),
        ("{config}?fusion=1", 404, "no fusion number 1"),
        ("{config}?offset=-1", 422, "offset"),
    ],
)
def test_a_wrong_address_gets_a_page_that_says_why(site, path, status, words):
    response = site.http.get(path.format(config=store(site, config_of(fusions=[fusion("a")]))))
    assert (response.status_code, response.headers["content-type"]) == (status, "text/html; charset=utf-8")
    assert words in response.text


_UNTIMED = dict.fromkeys(("knobs", "stock_seconds", "tuned_seconds", "roofline_seconds", "error"))
_ONCE = Timing(median=2e-6, low=2e-6, high=2e-6, samples=0)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"stock": _ONCE, "tuned": _ONCE}, "stock XLA runs all of it"),
        ({"fusions": [fusion("a", **_UNTIMED, trials=(), sources=(), reason="no time")]}, "XLA: no time"),
        (
            {"fusions": [fusion("a", knobs={}, trials=[Trial(knobs={}, verdict="timed", seconds=1)])]},
            "1 timed",
        ),
        ({"outcome": Outcome.DEGRADED, "reason": "Timing is too noisy"}, "Timing is too noisy"),
        ({"complete": False}, "cut the search short"),
    ],
)
def test_a_sparse_config_is_shown_and_compared(site, fields, words):
    config = config_of(**fields)
    assert words in site.http.get(store(site, config)).text
    assert "Level" in site.http.get("/compare", params={"left": config.id, "right": config.id}).text


def test_comparing_needs_a_second_config_and_warns_of_another_module(site):
    one, other = config_of("one"), config_of("other")
    store(site, one), store(site, other)
    assert "Nothing to compare with" in site.http.get(f"/compare?left={one.id}").text
    assert "fingerprints differ" in site.http.get(f"/compare?left={one.id}&right={other.id}").text


def test_the_service_loads_without_jax_or_numpy():
    program = "import sys, fusetune_service.app; print({'jax', 'numpy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"


@pytest.mark.parametrize("fate", ["pruned", "revoked"])
def test_a_job_has_its_page_after_its_config_has_gone(site, fate):
    job = site.tune()
    assert "Open the config" in site.http.get(f"/jobs/{job['id']}").text
    if fate == "pruned":
        retention.prune_cache(site.database, days=None, max_bytes=0)
    else:
        site.http.delete(f"/v1/configs/{job['config_id']}")
    assert "no longer stored" in site.http.get(f"/jobs/{job['id']}").raise_for_status().text
