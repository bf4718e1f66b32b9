import hashlib

import pytest

from fusetune_schemas.constants import CODEGEN_EPOCH
from fusetune_store import cache
from tests.fleet.fakes import OTHER_TARGET, TARGET, Script, make_config, module
from tests.service.site import assert_problem


def reused_fusions(site, job):
    return [fusion["cached"] for fusion in site.get(f"/v1/configs/{job['config_id']}")["fusions"]]


def test_the_same_bytes_are_answered_at_once_by_a_job_that_can_be_fetched(site):
    first, response = site.tune(), site.submit()
    assert response.status_code == 200
    for job in (response.json(), site.get(f"/v1/jobs/{response.json()['id']}")):
        assert (job["status"], job["cached"], job["config_id"]) == ("succeeded", True, first["config_id"])


def test_a_renamed_copy_gets_the_same_config_and_then_its_bytes_are_known(site):
    first, copy = site.tune(), site.tune(module(name="copy"))
    assert (copy["config_id"], copy["cached"]) == (first["config_id"], True)
    assert site.submit(module(name="copy")).status_code == 200


def test_an_edited_module_tunes_only_its_new_fusions(site):
    site.tune()
    assert reused_fusions(site, site.tune(module("edited", fusions=["first", "new"]))) == [True, False]


def test_two_copies_tuned_at_once_leave_one_config(site):
    tune = site.tuner.tune
    locations = [site.submit(module(name=name)).headers["location"] for name in "ab"]
    slow, quick = site.deliveries()

    def tune_and_be_overtaken(*arguments):
        result = tune(*arguments)
        site.tuner.tune = tune
        type(site.worker)(site.http.app.state.context.settings, site.database, TARGET, site.tuner).handle(
            quick
        )
        return result

    site.tuner.tune = tune_and_be_overtaken
    site.worker.handle(slow)
    (entry,) = site.get("/v1/configs")["items"]
    assert site.tuner.tunings == 2
    assert {site.get(location)["config_id"] for location in locations} == {entry["id"]}


def test_nothing_is_shared_between_ranges_but_their_order_does_not_count(site):
    site.tune()
    assert reused_fusions(site, site.tune(range=["0:0:1", "1:-2:2"])) == [False, False]
    assert site.submit(range=["1:-2.0:2", "0:0:1e0"]).status_code == 200
    assert site.submit(range=["0:0:1", "1:-2:3"]).status_code == 202


def test_nothing_is_shared_between_targets(site):
    site.tune()
    site.add_target(OTHER_TARGET)
    assert site.submit(target=OTHER_TARGET.id).status_code == 202


def test_force_tunes_afresh_and_the_new_config_answers_for_every_copy(site):
    old, _ = site.tune(), site.tune(module(name="copy"))
    new = site.tune(force=True)
    assert reused_fusions(site, new) == [False, False]
    assert site.submit(module(name="copy")).json()["config_id"] == new["config_id"] != old["config_id"]
    assert not site.get(f"/v1/configs/{old['config_id']}/entry")["served"]
    assert site.http.get(f"/v1/configs/{old['config_id']}/module").is_success


def test_a_search_that_was_cut_short_answers_only_for_budgets_no_larger(site):
    body = module(needs_budget=20)
    site.tune(body, budget=10)
    assert [site.submit(body, budget=budget).status_code for budget in (5, 10)] == [200, 200]
    longer = site.tune(body, budget=20)
    assert not longer["cached"]
    assert site.submit(body, budget=999).json()["config_id"] == longer["config_id"]


@pytest.mark.parametrize(("outcome", "status"), [("no_gain", 200), ("degraded", 202)])
def test_a_degraded_result_is_usable_but_no_hit(site, outcome, status):
    job = site.tune(module(outcome=outcome))
    assert site.http.get(f"/v1/configs/{job['config_id']}/module").is_success
    assert site.submit(module(outcome=outcome)).status_code == status


def test_a_config_of_an_old_epoch_opens_but_is_no_hit(site):
    shelf = cache.Shelf(TARGET.id, epoch=CODEGEN_EPOCH - 1)
    config = make_config(Script(program="program")).model_copy(update={"epoch": shelf.epoch})
    with site.database.write() as connection:
        cache.save_config(connection, shelf, config, b"archive")
        cache.serve(connection, shelf, config)
        cache.remember_bytes(connection, shelf, hashlib.sha256(module()).hexdigest(), config.fingerprint)
    assert site.http.get(f"/v1/configs/{config.id}/module").content == b"archive"
    assert not site.get(f"/v1/configs/{config.id}/entry")["served"]
    assert not site.tune()["cached"]


def test_revoking_withdraws_a_config_and_its_fusions(site):
    path = f"/v1/configs/{site.tune()['config_id']}"
    site.tune(module("other", fusions=["kept"]))
    assert site.http.delete(path).json()["revoked_at"]
    for rest in ("", "/module", "/sources/first"):
        assert_problem(site.http.get(path + rest), 410, "revoked")
    assert reused_fusions(site, site.tune(module(fusions=["first", "kept"]))) == [False, True]


def test_cached_only_never_tunes(site):
    assert_problem(site.submit(cached_only=True), 404, "not_cached")
    assert not site.deliveries()
    site.tune()
    assert site.submit(cached_only=True).status_code == 200
