import io
import zipfile

import pytest
from starlette.responses import Response

from fusetune import Client, InputRange, Refusal, Rejection, TuneOptions
from fusetune_schemas.queries import ConfigQuery, JobQuery
from tests.fleet.fakes import TARGET, module
from tests.store.postgresql import free_port


@pytest.fixture
def pauses(monkeypatch):
    taken = []
    monkeypatch.setattr("fusetune.transport.sleep", taken.append)
    return taken


@pytest.fixture
def client(site):
    with Client(site.url) as opened:
        yield opened


def test_tune_gives_the_config_and_its_file_and_then_a_hit(client):
    options = TuneOptions(budget=5, ranges=[InputRange(parameter=1, low=-1e-30, high=1e30)])
    first, second = client.tune(module(), options), client.tune(module(), options)
    assert (first.cached, second.cached, first.config.budget) == (False, True, 5)
    assert second.archive == first.archive
    assert (
        zipfile.ZipFile(io.BytesIO(first.archive)).read("config.json")
        == first.config.model_dump_json().encode()
    )
    assert client.entry(first.config.id).ranges == options.ranges


def test_every_other_call_reaches_its_route(client):
    job = client.job(client.submit(module(), name="a b&c=d#é").id)
    assert [each.id for each in client.jobs(JobQuery(search="b&c=d#é", status="succeeded")).items] == [job.id]
    assert [client.pin(job.config_id, wanted).pinned for wanted in (True, False)] == [True, False]
    assert client.revoke(job.config_id).revoked_at
    assert (client.configs().total, client.configs(ConfigQuery(revoked=True)).total) == (0, 1)
    assert (
        [target.id for target in client.targets()]
        == [each.target_id for each in client.workers()]
        == [TARGET.id]
    )
    assert client.stats().misses == 1


def test_a_bad_module_raises_its_refusal(client):
    with pytest.raises(Refusal, match="Not a module") as raised:
        client.tune(b"garbage")
    assert raised.value.code == "invalid_module"


def test_a_rejection_is_not_retried(client, site):
    with pytest.raises(Rejection, match="no config 'a\\?b'"):
        client.config("a?b")
    assert len(site.requests) == 1


def test_a_lost_answer_is_retried_without_making_a_second_job(client, site, pauses):
    site.tampers += [lambda _: Response(status_code=502), lambda _: Response(None, 429, {"Retry-After": "7"})]
    job = client.submit(module())
    assert [each.id for each in client.jobs().items] == [job.id]
    assert pauses[0] < 7 <= pauses[1]


def test_a_module_of_several_pieces_arrives_whole_on_a_retry_too(client, site, pauses):
    large = module().ljust(2_500_000)
    site.tampers.append(lambda _: Response(status_code=502))
    job = client.submit(large)
    assert len(site.requests) == 2
    assert site.submit(large).json()["run_id"] == job.run_id


def test_patience_runs_out(site):
    site.tampers.append(lambda _: Response(None, 503, {"Retry-After": "9"}))
    with Client(site.url, patience=5) as client, pytest.raises(Rejection, match="503"):
        client.stats()


def test_a_server_that_is_not_there_is_named():
    url = f"http://127.0.0.1:{free_port()}"
    with Client(url, patience=0) as client, pytest.raises(Rejection, match=f"No answer from {url}"):
        client.stats()


@pytest.mark.parametrize(("url", "token"), [("127.0.0.1:port", None), ("127.0.0.1", "ft_sec\nret")])
def test_a_malformed_address_or_token_is_refused_before_anything_is_sent(url, token):
    with pytest.raises(Rejection, match=r"not a URL|no token has"):
        Client(url, token)


def test_a_server_that_is_something_else_is_named(client, site):
    site.tampers.append(lambda _: Response("<html>Sign in</html>"))
    with pytest.raises(Rejection, match="as a fusetune service"):
        client.stats()


def test_a_damaged_download_is_refused(client, site):
    config_id = client.tune(module()).config.id
    site.tampers += [lambda entry: entry, lambda file: Response(file.body[:-1] + b"!", headers=file.headers)]
    with pytest.raises(Rejection, match="damaged"):
        client.download(config_id)
    with pytest.raises(Rejection, match="damaged"):
        client.download(config_id, sha256="0" * 64)


def test_an_interrupt_cancels_the_job(client):
    def interrupt(*_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        client.tune(module(), on_progress=interrupt)
    assert [job.status for job in client.jobs().items] == ["cancelled"]


def test_the_address_and_token_come_from_the_environment(site, monkeypatch):
    monkeypatch.setenv("FUSETUNE_SERVER", site.url)
    monkeypatch.setenv("FUSETUNE_TOKEN", site.add_token("ci", "submit")["Authorization"].split()[1] + "\n")
    with Client() as client:
        assert client.submit(module()).submitter == "ci"


@pytest.mark.parametrize("bounds", [(-1, 0, 1), (0, 2, 1), (0, 0, float("inf")), (0, float("nan"), 1)])
def test_a_range_that_makes_no_sense_cannot_be_stated(bounds):
    with pytest.raises(ValueError, match="InputRange"):
        InputRange(**dict(zip(("parameter", "low", "high"), bounds, strict=True)))
