import gzip
from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa

from fusetune_store import runs, tables
from tests.fleet.cluster import eventually
from tests.fleet.fakes import OTHER_TARGET, TARGET, module
from tests.service.site import assert_problem, open_site
from tests.store.fixtures import sqlite_only


def test_a_job_goes_from_accepted_to_succeeded(site):
    response = site.submit(name="a.hlo", budget=7)
    assert (response.status_code, response.json()["status"]) == (202, "queued")
    site.work()
    job = site.get(response.headers["location"])
    assert (job["status"], job["progress"], job["cached"], job["name"]) == ("succeeded", 1, False, "a.hlo")
    assert site.get(f"/v1/configs/{job['config_id']}")["budget"] == 7


def test_the_module_is_not_kept_after_its_run(site):
    site.tune()
    with site.database.connect() as connection:
        assert not connection.execute(tables.module_chunks.select()).all()


def test_waiting_ends_when_the_job_does(site):
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(site.submit, wait=600)
        eventually(site.deliveries)
        site.work()
        assert (waiting.result().status_code, waiting.result().json()["status"]) == (200, "succeeded")


def test_waiting_in_vain_gives_the_job_as_it_stands(site):
    assert site.submit(wait=0.01).status_code == 202


@pytest.mark.parametrize(
    ("body", "code", "words"),
    [(b"nul \0 \xff", "invalid_module", "Not a module: nul"), (module(fault="bug"), "internal", "oops")],
)
def test_a_bad_module_fails_its_own_job_only(site, body, code, words):
    job = site.tune(body)
    assert (job["status"], job["error"]["code"], job["config_id"]) == ("failed", code, None)
    assert words in job["error"]["message"]
    assert site.tune()["status"] == "succeeded"


def test_identical_submissions_share_a_run_and_others_do_not(site):
    first, same, *others = (
        site.submit(**query).json()["run_id"]
        for query in [{}, {"name": "x"}, {"budget": 1}, {"force": True}, {"range": "0:0:1"}]
    )
    assert first == same
    assert len({first, *others}) == 4


def test_a_retry_under_an_idempotency_key_is_the_same_job(site):
    key = {"Idempotency-Key": "k"}
    first = site.submit(headers=key).json()["id"]
    assert site.submit(headers=key).json()["id"] == first
    assert site.submit(module("another"), headers=key).json()["id"] != first


def test_cancelling_twice_does_not_take_a_shared_run_from_the_other_submitter(site):
    mine, theirs = (site.submit().headers["location"] for _ in range(2))
    assert [site.http.delete(mine).json()["status"] for _ in range(2)] == ["cancelled"] * 2
    site.work()
    assert site.get(theirs)["status"] == "succeeded"
    assert (site.get(mine)["status"], site.get(mine)["config_id"]) == ("cancelled", None)


def test_the_last_cancellation_ends_the_run(site):
    for location in [site.submit().headers["location"] for _ in range(2)]:
        site.http.delete(location)
    assert not site.deliveries()
    assert site.tune()["status"] == "succeeded"


def test_an_admin_can_cancel_for_everyone(site):
    mine, theirs = (site.submit().headers["location"] for _ in range(2))
    site.http.delete(mine, params={"everyone": True})
    assert site.get(theirs)["status"] == "cancelled"


def test_cancelling_a_finished_job_changes_nothing(site):
    for job in (site.tune(), site.tune()):
        assert site.http.delete(f"/v1/jobs/{job['id']}").json()["status"] == "succeeded"


def test_a_stale_delivery_does_nothing(site):
    location = site.submit().headers["location"]
    (stale,) = site.deliveries()
    site.submit(priority=1)
    site.worker.handle(stale)
    assert (site.get(location)["status"], site.tuner.tunings) == ("queued", 0)


def test_a_result_is_dropped_if_the_run_has_gone_to_another_worker(site):
    location = site.submit().headers["location"]
    (delivery,) = site.deliveries()
    tune = site.tuner.tune

    def tune_too_late(*arguments):
        with site.database.write() as connection:
            runs.recover(connection, site.http.app.state.context.queue, delivery, max_attempts=3)
        return tune(*arguments)

    site.tuner.tune = tune_too_late
    site.worker.handle(delivery)
    assert (site.get(location)["status"], site.get("/v1/configs")["total"]) == ("queued", 0)


def test_a_worker_of_an_older_epoch_hands_the_run_back_and_stops(site):
    location = site.submit().headers["location"]
    with site.database.write() as connection:
        connection.execute(sa.update(tables.runs).values(epoch=tables.runs.c.epoch + 1))
    site.work()
    assert (site.get(location)["status"], site.tuner.tunings) == ("queued", 0)
    assert site.worker.stopping.is_set()


def test_listing_filters_and_pages(site):
    site.tune(name="100%_done")
    site.tune(b"bad", name="100 tries")
    site.http.delete(site.submit(module("c"), name="Dropped").headers["location"])

    def names(**query):
        return [job["name"] for job in site.get("/v1/jobs", **query)["items"]]

    assert names() == ["Dropped", "100 tries", "100%_done"]
    assert names(order="asc", limit=1, offset=1) == names(status="failed") == ["100 tries"]
    assert names(status="cancelled") == names(search="drop") == ["Dropped"]
    assert names(search="0%_") == ["100%_done"]
    assert names(target="elsewhere") == []


def test_a_target_must_be_named_once_there_are_two(site):
    site.add_target(OTHER_TARGET)
    assert_problem(site.submit(), 409, "ambiguous_target", TARGET.id, OTHER_TARGET.id)
    assert_problem(site.submit(target="tpu"), 404, "unknown_target", TARGET.id)
    assert site.submit(target=TARGET.id).json()["warning"] is None
    assert f"No live worker serves {OTHER_TARGET.id}" in site.submit(target="cuda").json()["warning"]
    assert {(each["id"], each["workers"], each["queued"]) for each in site.get("/v1/targets")} == {
        (TARGET.id, 1, 1),
        (OTHER_TARGET.id, 0, 1),
    }


def test_the_target_left_behind_by_an_upgrade_is_passed_over(site):
    site.add_target(TARGET.model_copy(update={"jaxlib": "0.9"}))
    assert site.submit().json()["target_id"] == TARGET.id


def test_with_no_target_the_answer_says_what_to_start(database):
    with open_site(database, targets=()) as site:
        assert_problem(site.submit(), 404, "unknown_target", "fusetune worker")


def test_a_full_queue_refuses_new_runs_but_not_hits_or_sharers(database):
    with open_site(database, max_queue=1) as site:
        site.tune(module("cached"))
        site.submit()
        response = site.submit(module("one too many"))
        assert_problem(response, 429, "queue_full")
        assert response.headers["retry-after"] == "10"
        assert (site.submit().status_code, site.submit(module("cached")).status_code) == (202, 200)


def test_a_module_of_several_chunks_arrives_whole_gzipped_or_not(site):
    body = module(name="n" * 2_500_000)
    job = site.tune(gzip.compress(body))
    assert site.get(f"/v1/configs/{job['config_id']}")["name"] == "n" * 2_500_000
    assert site.submit(body).status_code == 200
    assert site.submit(gzip.compress(body), headers={"Content-Encoding": "gzip"}).status_code == 200


@sqlite_only
def test_the_size_limit_holds_however_the_body_comes(database):
    with open_site(database, max_module_bytes=1000) as site:
        assert site.submit(b"x" * 1000).status_code == 202
        for body in (b"x" * 1001, iter([b"x" * 600] * 2), gzip.compress(b"x" * 1001)):
            assert_problem(site.submit(body), 413, "too_large", "1,000 bytes")


@sqlite_only
def test_requests_that_cannot_be_meant_are_refused_with_the_cause(site):
    assert_problem(site.submit(b""), 400, "invalid_body", "empty")
    assert_problem(site.submit(gzip.compress(module())[:-9]), 400, "invalid_body", "gzip")
    assert_problem(site.submit(headers={"Content-Encoding": "br"}), 415, "unsupported_media", "gzip")
    assert_problem(
        site.http.post("/v1/jobs", files={"f": module()}), 415, "unsupported_media", "--data-binary"
    )
    assert_problem(site.submit(budget=1e6), 422, "invalid_request", "3600")
    for query in [{"budget": 0}, {"budget": "nan"}, {"wait": "nan"}, {"priority": 101}, {"bugdet": 1}]:
        assert_problem(site.submit(**query), 422, "invalid_request", *query)
    for text in ["1:2", "0:2:1", "-1:0:1", "0:nan:1", "0:0:inf", "a:0:1"]:
        assert_problem(site.submit(range=text), 422, "invalid_request", text)
    assert_problem(site.submit(range=["0:0:1", "0:0:2"]), 422, "invalid_request", "two ranges")
    assert_problem(site.http.get("/v1/jobs/none"), 404, "not_found")
    assert_problem(site.http.get("/v2"), 404, "not_found")
    assert_problem(site.http.put("/v1/jobs"), 405, "method_not_allowed")
    assert not site.deliveries()
