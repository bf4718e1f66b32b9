import re

import pytest

from fusetune_schemas.problems import Rejection
from fusetune_service import server
from fusetune_store import tables, tokens
from tests.service.site import assert_problem, open_site
from tests.store.fixtures import sqlite_only


def operations(site):
    for path, methods in site.http.app.openapi()["paths"].items():
        for method in methods:
            yield method, re.sub(r"{\w+}", "x", path)


def needed_scope(method, path):
    return "read" if method == "get" else "submit" if path.startswith("/v1/jobs") else "admin"


def test_every_route_but_the_health_check_needs_its_scope(site):
    scopes = ["read", "submit", "admin"]
    headers = [site.add_token(scope, scope) for scope in scopes]
    for method, path in operations(site):
        if path == "/healthz":
            assert site.http.get(path).is_success
            continue
        for stranger in (None, {"Authorization": "Bearer ft_guess"}):
            response = site.http.request(method, path, headers=stranger)
            assert_problem(response, 401, "unauthorized")
            assert response.headers["www-authenticate"] == "Bearer"
        refused = [
            site.http.request(method, path, headers=each).status_code in (401, 403) for each in headers
        ]
        assert refused == [index < scopes.index(needed_scope(method, path)) for index in range(3)], path


def test_a_token_is_stored_only_as_a_hash(site):
    secret = site.add_token("ci", "read")["Authorization"].removeprefix("Bearer ft_")
    with site.database.connect() as connection:
        assert secret not in str(connection.execute(tables.tokens.select()).one())


def test_revoking_the_last_token_locks_the_service(site):
    headers = site.add_token("ci", "read")
    assert site.http.get("/v1/caller", headers=headers).json() == {"name": "ci", "scope": "read"}
    with site.database.write() as connection:
        tokens.revoke(connection, "ci")
    assert [site.http.get("/v1/caller", headers=each).status_code for each in (headers, None)] == [401, 401]


def test_only_its_submitter_or_an_admin_cancels_a_job(site):
    ann, bob, root = (
        site.add_token("ann", "submit"),
        site.add_token("bob", "submit"),
        site.add_token("root", "admin"),
    )
    first, second = (site.submit(headers=ann).headers["location"] for _ in range(2))
    assert_problem(site.http.delete(first, headers=bob), 403, "forbidden")
    assert_problem(site.http.delete(first, headers=ann, params={"everyone": True}), 403, "forbidden")
    assert site.http.delete(first, headers=ann).json()["status"] == "cancelled"
    assert site.http.delete(second, headers=root).json()["status"] == "cancelled"


@sqlite_only
def test_it_does_not_listen_beyond_loopback_without_a_token(database):
    with pytest.raises(Rejection, match="fusetune token create"):
        server.listen(database, "0.0.0.0", 0)


@sqlite_only
def test_beyond_loopback_tokens_are_never_off(database):
    with open_site(database, loopback=False) as site:
        assert_problem(site.submit(), 401, "unauthorized")
        assert (
            site.submit(headers=site.add_token("ci", "submit") | {"Host": "tune.example"}).status_code == 202
        )


@sqlite_only
def test_on_loopback_web_pages_are_kept_out(site):
    foreign = [
        {"Host": "rebound.example:8000"},
        {"Host": "localhost.example"},
        {"Origin": "https://site.example"},
        {"Origin": "http://127.0.0.1:3000"},
        {"Origin": "null"},
    ]
    for method, path in operations(site):
        for headers in foreign:
            assert_problem(site.http.request(method, path, headers=headers), 403, "forbidden")
    for host in ("localhost:8000", "LOCALHOST", "127.0.0.1:8000", "[::1]:8000"):
        assert site.submit(headers={"Host": host, "Origin": f"http://{host}"}).status_code == 202


@sqlite_only
def test_a_proxys_name_can_be_allowed(database, monkeypatch):
    monkeypatch.setenv("FUSETUNE_ALLOWED_HOSTS", "a.example, Tune.example")
    with open_site(database) as site:
        assert (
            site.submit(headers={"Host": "tune.example", "Origin": "https://tune.example"}).status_code == 202
        )
