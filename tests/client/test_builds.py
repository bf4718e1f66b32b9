import json
from pathlib import Path

import pytest

from fusetune import Client, Local
from fusetune_store.tables import configs
from tests.fleet.fakes import module

LOCK = Path("fusetune.lock")


def write(files):
    for name, content in files.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_bytes(content)


def written(folder):
    return sorted(path.name for path in Path(folder).glob("*.tuned"))


def test_one_bad_module_does_not_stop_the_others(tune):
    write({"in/a.hlo": b"garbage", "in/b.mlir": module("b"), "in/notes.md": b"", "in/._b.mlir": b""})
    assert "1 of 3 modules failed.\nin/a.hlo: Not a module" in tune("in", "m.hlo", "-o", "out", status=1)
    assert written("out") == ["b.tuned", "m.tuned"]


def test_several_modules_give_a_json_list(tune):
    write({"b.hlo": module("b", name="b")})
    _, report = json.loads(tune("m.hlo", "b.hlo", "--json"))
    assert report.pop("config")["name"] == "b"
    assert report == {"module": "b.hlo", "output": "b.tuned", "error": None}


def test_a_dump_folder_gives_each_module_once_with_its_constants(fusetune):
    write(
        {
            "dump/module_0001.jit_f.before_optimizations.txt": b"elided",
            "dump/module_0001.jit_f.before_optimizations.hlo.pb": module("f"),
            "dump/module_0001.jit_f.cpu_after_optimizations.hlo.pb": b"optimised",
            "dump/module_0001.jit_f.f_kernel_module.mlir": b"kernel",
            "dump/module_0002.jit_g.before_optimizations.txt": module("g"),
            "dump/module_0003.jit_g.before_optimizations.txt": module("wider g"),
        }
    )
    fusetune("tune", "dump", "-o", "out")
    assert written("out") == ["jit_f.tuned", "module_0002.jit_g.tuned", "module_0003.jit_g.tuned"]


def test_a_final_slash_names_a_folder_even_for_one_module(fusetune):
    fusetune("tune", "m.hlo", "-o", "new/")
    assert written("new") == ["m.tuned"]


def test_files_that_differ_only_in_their_suffix_keep_it(fusetune):
    write({"m.mlir": module("other"), "n.mlir": module()})
    fusetune("tune", ".", "-o", "out")
    assert written("out") == ["m.hlo.tuned", "m.mlir.tuned", "n.tuned"]


def test_paths_that_make_no_sense_are_refused_before_any_tuning(fusetune):
    write({"other/m.hlo": module(), "late/module_0001.f.cpu_after_optimizations.txt": b"", "none/x.py": b""})
    assert "both be written to m.hlo.tuned" in fusetune("tune", "m.hlo", "other", status=2)
    assert "before_optimizations" in fusetune("tune", "late", status=2)
    assert ".mlir" in fusetune("tune", "none", status=2)
    assert "names a folder" in fusetune("tune", "other", "-o", "m.hlo", status=2)
    assert "--force" in fusetune("tune", "m.hlo", "--force", "--locked", status=2)
    assert not written(".")


def test_cached_only_never_tunes(tune):
    assert "is cached" in tune("m.hlo", "--cached-only", status=4)
    write({"m.hlo": module(needs_budget=20)})
    assert "cut the search short" in tune("m.hlo", "--budget=1")
    tune("m.hlo", "--cached-only", "-o", "again.tuned")
    assert Path("again.tuned").read_bytes() == Path("m.tuned").read_bytes()


def test_a_locked_build_gives_the_same_bytes_even_after_a_retuning(tune):
    tune("m.hlo", "--lock", str(LOCK))
    lock = LOCK.stat().st_ino, LOCK.read_bytes()
    tune("m.hlo", "--lock", str(LOCK))
    tune("m.hlo", "--force", "-o", "retuned.tuned")
    tune("m.hlo", "--locked", "-o", "locked.tuned")
    assert Path("locked.tuned").read_bytes() == Path("m.tuned").read_bytes()
    assert Path("retuned.tuned").read_bytes() != Path("m.tuned").read_bytes()
    assert (LOCK.stat().st_ino, LOCK.read_bytes()) == lock


def test_a_locked_build_counts_as_a_use(fusetune):
    fusetune("tune", "m.hlo", "--lock", str(LOCK))
    with Local() as local, local.database.write() as connection:
        connection.execute(configs.update().values(used_at=0))
    fusetune("tune", "m.hlo", "--locked")
    assert "dropped: 0" in fusetune("cache", "prune", "--days=1")


def test_a_locked_build_says_what_the_lock_file_lacks(fusetune):
    locked = ["tune", "--locked", "-o", "out.tuned"]
    assert "does not exist" in fusetune(*locked, "m.hlo", status=4)
    fusetune("tune", "m.hlo", "--lock", str(LOCK))
    assert "not for cuda" in fusetune(*locked, "m.hlo", "--target=cuda", status=4)
    assert "out of date" in fusetune(*locked, "m.hlo", "--range=0:0:1", status=4)
    write({"m.hlo": module("edited"), "new.hlo": module("new")})
    assert "out of date" in fusetune(*locked, "m.hlo", status=4)
    assert "does not list" in fusetune(*locked, "new.hlo", status=4)
    assert not Path("out.tuned").exists()
    fusetune("tune", "m.hlo", "new.hlo", "--lock", str(LOCK))
    assert [pin["module"] for pin in json.loads(LOCK.read_text())["pins"]] == ["m.hlo", "new.hlo"]
    fusetune(*locked, "m.hlo")


@pytest.mark.parametrize(
    ("change", "status", "cause"),
    [
        (lambda pin: [pin | {"sha256": "0" * 64}], 1, "SHA-256"),
        (lambda pin: [pin | {"config_id": "0" * 32}], 4, "gone"),
        (lambda pin: [pin, pin | {"target": "cuda-1"}], 2, "--target"),
        (lambda pin: "<<<<<<< HEAD", 2, "damaged"),
    ],
)
def test_a_lock_file_that_does_not_fit_the_cache_writes_nothing(fusetune, change, status, cause):
    fusetune("tune", "m.hlo", "--lock", str(LOCK), "-o", "first.tuned")
    LOCK.write_text(json.dumps({"pins": change(json.loads(LOCK.read_text())["pins"][0])}), "utf-8-sig")
    assert cause in fusetune("tune", "m.hlo", "--locked", status=status)
    assert not Path("m.tuned").exists()


def test_a_revoked_config_fails_a_locked_build(fusetune, site):
    config = json.loads(fusetune("tune", "m.hlo", "--lock", str(LOCK), "--json", "--server", site.url))
    with Client(site.url) as client:
        client.revoke(config["id"])
    assert "revoked" in fusetune("tune", "m.hlo", "--locked", "--server", site.url, status=4)
