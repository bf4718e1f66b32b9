"""explain, bench and doctor, with real sandboxes."""

import gzip
import json
from importlib import metadata
from pathlib import Path

import pytest

from fusetune.cli import app
from fusetune_compiler import archive
from fusetune_compiler.backends import local_targets
from fusetune_compiler.emit import to_stablehlo
from fusetune_compiler.ingest import ingest
from fusetune_compiler.ir.fingerprint import fingerprint
from fusetune_store import cache
from fusetune_worker.contract import Device
from tests.fleet.fakes import Script, make_config
from tests.store.postgresql import free_port

HERE = local_targets()[0]
MODULE = b"""HloModule turned
less {
  a = f32[] parameter(0)
  b = f32[] parameter(1)
  ROOT c = pred[] compare(a, b), direction=LT
}
ENTRY main {
  x = f32[64,32] parameter(0)
  t = f32[32,64] transpose(x), dimensions={1,0}
  e = f32[32,64] tanh(t)
  m = f32[32,64] multiply(e, t)
  ROOT s = f32[32,64] sort(m), dimensions={1}, to_apply=less
}"""
OTHER = MODULE.replace(b"tanh", b"sine")


def test_explain_shows_fusions_maps_tiles_kernels_and_what_xla_keeps(fusetune):
    Path("m.hlo.gz").write_bytes(gzip.compress(MODULE))
    printed = fusetune("explain", "m.hlo.gz", "--source")
    for expected in (
        "tanh(",
        "reads %0 at (d0, d1) -> (d1, d0)",
        "tiles: ",
        "kernel:",
        "Left to XLA: sort × 1",
    ):
        assert expected in printed


def test_explain_needs_no_gpu_to_speak_of_one(fusetune):
    Path("m.hlo").write_bytes(MODULE)
    explanation = json.loads(fusetune("explain", "m.hlo", "--for=h100", "--json"))
    assert explanation["device"] == "NVIDIA H100"
    assert explanation["fusions"][0]["knobs"]
    assert "[invalid_module]" in fusetune("explain", __file__, status=1)


@pytest.fixture
def pack(fusetune, monkeypatch):
    """Writes m.tuned, which claims to be MODULE tuned, and holds `content`."""
    monkeypatch.setattr("fusetune.benchmark.probe_devices", lambda: [Device(HERE)])
    Path("m.hlo").write_bytes(MODULE)

    def pack(content):
        config = make_config(Script(program=""), HERE)
        config = config.model_copy(update={"fingerprint": fingerprint(ingest(MODULE))})
        Path("m.tuned").write_bytes(archive.write(config, to_stablehlo(ingest(content)), {}, {}))

    return pack


def test_bench_checks_and_measures_again(fusetune, pack):
    pack(MODULE)
    printed = fusetune("bench", "m.hlo", "m.tuned")
    assert [line.split()[0] for line in printed.splitlines()[1:3]] == ["stock", "tuned"]
    assert "tuning measured 2.00×.\nThe results are verified." in printed


def test_bench_catches_a_wrong_module_and_the_wrong_file(fusetune, pack):
    pack(OTHER)
    assert "does not compute what m.hlo does" in fusetune("bench", "m.hlo", "m.tuned", status=5)
    assert "not a .tuned file" in fusetune("bench", "m.hlo", "m.hlo", status=1)
    Path("m.hlo").write_bytes(OTHER)
    assert "for another module" in fusetune("bench", "m.hlo", "m.tuned", status=1)


def test_the_service_finds_a_kernel_where_the_compiler_puts_it(site):
    config = make_config(Script(program=""))
    tuned = archive.write(config, to_stablehlo(ingest(MODULE)), {}, {"f00d": "its source"})
    with site.database.write() as connection:
        cache.save_config(connection, cache.Shelf(config.target.id), config, tuned)
    assert site.http.get(f"/v1/configs/{config.id}/sources/f00d").text == "its source"


def test_doctor_passes_a_sound_install(fusetune, site):
    lines = fusetune("doctor", "--server", site.url).splitlines()
    checks = ["packages", "cache", "devices", "kernels", "server"]
    assert [line.split()[:2] for line in lines] == [["ok", check] for check in checks]
    assert "none has this machine's target" in lines[-1]


def test_doctor_names_each_fault(monkeypatch, capsys, tmp_path):
    def no_devices():
        raise RuntimeError("The GPU is unplugged.")

    monkeypatch.setattr("fusetune.machine.find_devices", no_devices)
    monkeypatch.setattr(metadata, "requires", lambda _: ["jax<0.1", "absent", "extra; extra == 'dev'"])
    (tmp_path / "file").touch()
    monkeypatch.setenv("FUSETUNE_HOME", str(tmp_path / "file"))
    assert app(["doctor", f"--server=127.0.0.1:{free_port()}"], standalone_mode=False) == 3
    causes = ["not <0.1; absent is missing. ", str(tmp_path), "unplugged", "no device", "No answer"]
    for line, cause in zip(capsys.readouterr().out.splitlines(), causes, strict=True):
        assert line.startswith("FAILED") and cause in line
