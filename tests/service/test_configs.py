import hashlib

from prometheus_client.parser import text_string_to_metric_families

from fusetune_schemas.base import digest
from tests.fleet.fakes import TARGET, module
from tests.service.site import assert_problem


def test_a_download_matches_its_hash_and_its_name_stays_in_its_header(site):
    job = site.tune(module(name='a/é"\n', padding=2_500_000))
    path = f"/v1/configs/{job['config_id']}"
    response, entry = site.http.get(f"{path}/module"), site.get(f"{path}/entry")
    assert hashlib.sha256(response.content).hexdigest() == entry["sha256"] == response.headers["etag"][1:-1]
    assert response.headers["content-disposition"] == "attachment; filename*=UTF-8''a%2F%C3%A9%22%0A.tuned"


def test_etags_spare_a_second_transfer_until_revocation(site):
    config = f"/v1/configs/{site.tune()['config_id']}"
    for path in (config, f"{config}/module"):
        etag = site.http.get(path).headers["etag"]
        tags = [etag, f'"x", W/{etag}', '"x"']
        assert [site.http.get(path, headers={"If-None-Match": tag}).status_code for tag in tags] == [
            304,
            304,
            200,
        ]
    site.http.delete(config)
    assert site.http.get(path, headers={"If-None-Match": etag}).status_code == 410


def test_a_kernels_source_is_plain_text(site):
    path = f"/v1/configs/{site.tune()['config_id']}/sources"
    response = site.http.get(f"{path}/first")
    assert (response.text, response.headers["content-type"]) == (
        "<kernel of first>",
        "text/plain; charset=utf-8",
    )
    assert_problem(site.http.get(f"{path}/third"), 404, "not_found")


def test_listing_filters_searches_sorts_and_pages(site):
    ids = {
        name: site.tune(module(name, name=name, speedup=speedup, outcome=outcome))["config_id"]
        for name, speedup, outcome in [
            ("b_x", 3, "tuned"),
            ("abx", 1, "no_gain"),
            ("c", 2, "tuned"),
            ("d", 9, "tuned"),
        ]
    }
    site.http.delete(f"/v1/configs/{ids['d']}")
    site.http.put(f"/v1/configs/{ids['c']}/pin")

    def names(**query):
        return [entry["name"] for entry in site.get("/v1/configs", **query)["items"]]

    assert names() == names(target=TARGET.id) == ["c", "abx", "b_x"]
    assert names(sort="speedup") == ["b_x", "c", "abx"]
    assert names(sort="name", order="asc") == ["abx", "b_x", "c"]
    assert names(search="B_") == names(search=ids["b_x"]) == names(search=digest("b_x")) == ["b_x"]
    assert names(outcome="no_gain") == names(fingerprint=digest("abx")) == ["abx"]
    assert (names(pinned=True), names(revoked=True), names(target="x"), names(search="\0")) == (
        ["c"],
        ["d"],
        [],
        [],
    )
    pages = [site.get("/v1/configs", limit=2, offset=offset) for offset in (0, 1, 2, 9)]
    assert [(len(page["items"]), page["total"], page["next_offset"]) for page in pages] == [
        (2, 3, 2),
        (2, 3, None),
        (1, 3, None),
        (0, 3, None),
    ]


def test_stats_and_metrics_count_what_happened(site):
    assert site.get("/v1/stats")["hit_rate"] is None
    for speedup in (1.3, 2, 12):
        site.tune(module(str(speedup), speedup=speedup))
    job = site.tune(module("2", name="renamed"))
    site.submit(module("2", name="renamed"))
    site.submit(module("waiting"))
    stats = site.get("/v1/stats")
    assert (stats["hits"], stats["misses"], stats["hit_rate"], stats["workers"]) == (2, 3, 0.4, 1)
    assert (stats["configs"], stats["median_speedup"], stats["best_speedup"]) == (3, 2, 12)
    assert [(each["low"], each["count"]) for each in stats["speedups"] if each["count"]] == [
        (1.25, 1),
        (2, 1),
        (10, 1),
    ]
    assert site.get(f"/v1/configs/{job['config_id']}/entry")["hits"] == 2

    families = text_string_to_metric_families(site.http.get("/metrics").text)
    values = {
        (each.name, *each.labels.values()): each.value for family in families for each in family.samples
    }
    assert values["fusetune_cache_hits_total",] == 2
    assert values["fusetune_queued", TARGET.id] == 1
    assert values["fusetune_runs", "succeeded"] == 4
    assert values["fusetune_http_request_seconds_count", "submit_job", "202"] == 5
