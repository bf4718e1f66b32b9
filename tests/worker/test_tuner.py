import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from fusetune_compiler import archive, runtime
from fusetune_schemas.config import FusionSearch, Outcome, Verdict
from fusetune_schemas.errors import ErrorCode, Refusal
from fusetune_schemas.options import InputRange, TuneOptions
from fusetune_worker import climb, search, tuning
from fusetune_worker.contract import Cancelled, Known
from fusetune_worker.devices import exclusive, find_devices
from fusetune_worker.tuner import Tuner
from tests.worker import saboteur
from tests.worker.helpers import Job, attraction, lower, tune
from tests.worker.saboteur import Plant, Sabotage

BAD = Path(__file__).parents[3] / "shared" / "corpus" / "bad"


def points(count=512):
    return np.random.default_rng(0).normal(size=(3, count)).astype("float32")


@pytest.fixture(scope="module")
def tuner(pytestconfig):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(pytestconfig.rootpath))
        with Tuner(find_devices()[0], lab_module=saboteur.__name__) as tuner:
            yield tuner


@pytest.fixture(scope="module")
def first(tuner):
    job = Job()
    return tune(tuner, lower(attraction, points()), job), job


def test_a_module_comes_back_with_a_kernel_that_computes_the_same(first):
    tuned, _ = first
    config = tuned.config
    assert (config.outcome, config.complete) == (Outcome.TUNED, True)
    assert config.speedup == config.stock.median / config.tuned.median
    assert any(fusion.knobs is not None and fusion.launches for fusion in config.fusions)
    assert archive.read(tuned.archive).config == config
    np.testing.assert_allclose(runtime.load(tuned.archive)(points())[0], attraction(points()), atol=1e-4)


def test_progress_only_advances(first):
    shares = [share for share, _ in first[1].progress]
    assert shares == sorted(shares)
    assert 0.8 < shares[-1] <= 1


def test_a_known_fingerprint_ends_the_job(tuner, first):
    def renamed(x):
        return attraction(x)

    job = Job(configs={first[0].config.fingerprint: "earlier"})
    assert tuner.tune(lower(renamed, points()), TuneOptions(), job) == Known("earlier")


def test_neither_a_refusal_nor_a_hit_waits_for_a_busy_device(tuner, first):
    job = Job(configs={first[0].config.fingerprint: "earlier"}, stop_at="waiting for the device")
    with exclusive(tuner.device, lambda: False):
        with pytest.raises(Refusal):
            tuner.tune(b"HloModule broken", TuneOptions(), job)
        assert tuner.tune(lower(attraction, points()), TuneOptions(), job) == Known("earlier")
        with pytest.raises(Cancelled):
            tuner.tune(lower(attraction, points()), TuneOptions(force=True), job)


def test_a_module_that_was_tuned_during_the_wait_is_not_tuned_again(tuner):
    class Overtaken(Job):
        def find_config(self, fingerprint):
            return "meanwhile" if self.progress[-1][1] == "waiting for the device" else None

    assert tuner.tune(lower(attraction, points()), TuneOptions(), Overtaken()) == Known("meanwhile")


def test_a_fusion_in_a_loop_is_taken_from_the_cache_and_donation_is_kept(tuner, first):
    def steps(x):
        return lax.fori_loop(0, 3, lambda _, y: lax.optimization_barrier(attraction(y)), x)

    job = Job(fusions=dict(first[1].fusions))
    tuned = tune(tuner, lower(steps, points(), donate_argnums=0), job)
    assert any(fusion.cached and fusion.knobs is not None for fusion in tuned.config.fusions)
    donated = jnp.asarray(points())
    runtime.load(tuned.archive)(donated)
    assert donated.is_deleted()


def test_layers_share_a_search_and_an_edit_repeats_only_its_own(tuner, first):
    def stack(*layers):
        def model(x):
            for layer in layers:
                x = lax.optimization_barrier(layer(x))
            return x

        return lower(model, points())

    job = Job(fusions=dict(first[1].fusions))
    edited = stack(attraction, lambda x: attraction(jnp.tanh(x)), attraction)
    config = tune(tuner, edited, job, budget=1).config
    assert [fusion.cached for fusion in config.fusions] == ["tanh" not in f.ops for f in config.fusions]
    assert sum(fusion.cached for fusion in config.fusions) >= 2
    assert not all(fusion.cached for fusion in config.fusions)


def test_a_spent_budget_gives_a_usable_result_that_a_larger_one_continues(tuner, monkeypatch):
    # However fast the first candidate is, go on.
    monkeypatch.setattr(search, "WORTH_REFINING", 1e-6)
    monkeypatch.setattr(climb.Climb, "slack", 1.0)
    module, job = lower(attraction, points(400)), Job()
    hasty = tune(tuner, module, job, budget=0.01).config
    assert (hasty.outcome, hasty.complete) == (Outcome.TUNED, False)
    patient = tune(tuner, module, job, budget=4).config
    before, after = (
        [trial.knobs for f in config.fusions for trial in f.trials] for config in (hasty, patient)
    )
    assert len(before) == 1 < len(after)
    assert after.count(before[0]) == 1


@pytest.mark.parametrize("side", ["stock", "tuned"])
def test_a_process_in_which_one_side_is_slow_does_not_count(tuner, first, monkeypatch, side):
    quietest, delays = tuning._Tuning._quietest_race, iter([1e6, 0])

    def unlucky_at_first(self, archive):
        race = quietest(self, archive)
        medians = {"stock": 2e-9, "tuned": 1e-9}
        medians[side] += next(delays)
        timings = {name: race.stock.model_copy(update={"median": time}) for name, time in medians.items()}
        return race.model_copy(update={**timings, "noise": 0.0})

    monkeypatch.setattr(tuning._Tuning, "_quietest_race", unlucky_at_first)
    job = Job(fusions=dict(first[1].fusions))
    assert tuner.tune(lower(attraction, points()), TuneOptions(), job).config.speedup == 2


def test_a_module_with_nothing_to_fuse_comes_back_as_it_was(tuner):
    tuned = tune(tuner, lower(jnp.sort, points(99)))
    assert (tuned.config.outcome, tuned.config.speedup) == (Outcome.NO_GAIN, 1)
    assert tuned.config.reason
    np.testing.assert_array_equal(runtime.load(tuned.archive)(points(99))[0], np.sort(points(99)))


def test_candidates_that_crash_or_hang_are_recorded_and_the_search_goes_on(tuner, monkeypatch):
    monkeypatch.setattr(climb, "CANDIDATE_SECONDS", 5.0)
    inputs = points(Sabotage.CRASH_AND_HANG)
    tuned = tune(tuner, lower(attraction, inputs))
    (fusion,) = tuned.config.fusions
    verdicts = [trial.verdict for trial in fusion.trials]
    assert verdicts == [Verdict.CRASHED, Verdict.HUNG, Verdict.TIMED]
    np.testing.assert_allclose(runtime.load(tuned.archive)(inputs)[0], attraction(inputs), atol=1e-4)


def test_a_wrong_winner_gives_way_to_the_runner_up(tuner):
    (fusion,) = tune(tuner, lower(attraction, points(Sabotage.LIE))).config.fusions
    assert [trial.verdict for trial in fusion.trials] == [Verdict.WRONG, Verdict.TIMED]
    assert fusion.knobs == fusion.trials[1].knobs


def test_a_compiler_exception_costs_one_fusion_and_is_owned_up_to(tuner, first):
    def both(x, y):
        return attraction(x), attraction(lax.optimization_barrier((y, attraction(x)))[0])

    job = Job(fusions=dict(first[1].fusions))
    config = tuner.tune(lower(both, points(), points(Sabotage.RAISE)), TuneOptions(), job).config
    assert config.outcome is Outcome.DEGRADED
    assert "planted bug" in config.reason
    assert sorted(fusion.knobs is None for fusion in config.fusions) == [False, True]
    assert job.fusions == first[1].fusions


def test_the_final_check_catches_a_wrong_kernel_from_the_cache(tuner):
    inputs = points(Sabotage.LIE)

    class Poisoned(Job):
        def find_fusion(self, fingerprint):
            return FusionSearch(fingerprint=fingerprint, knobs={"plant": Plant.WRONG})

    tuned = tuner.tune(lower(attraction, inputs), TuneOptions(), Poisoned())
    assert tuned.config.outcome is Outcome.DEGRADED
    assert "final check" in tuned.config.fusions[0].reason
    np.testing.assert_allclose(runtime.load(tuned.archive)(inputs)[0], attraction(inputs), atol=1e-4)


def test_a_cancelled_job_stops_and_leaves_the_tuner_usable(tuner):
    with pytest.raises(Cancelled):
        tuner.tune(lower(attraction, points()), TuneOptions(), Job(stop_at="searching"))
    with pytest.raises(Refusal, match="empty"):
        tuner.tune(b"", TuneOptions(), Job())


def test_a_module_that_never_ends_is_refused(tuner, monkeypatch):
    monkeypatch.setattr(tuning, "RUN_SECONDS", 1.0)
    module = lower(lambda x: lax.while_loop(lambda y: y[0, 0] < 1e9, jnp.negative, x), points())
    with pytest.raises(Refusal, match=r"Running .* within 1 s") as refusal:
        tuner.tune(module, TuneOptions(), Job())
    assert refusal.value.code is ErrorCode.TIMEOUT


def test_tensors_too_large_for_the_worker_are_refused_before_they_are_made(tuner):
    module = lower(jnp.exp, jax.ShapeDtypeStruct((2**18, 2**18), "float32"))
    with pytest.raises(Refusal, match="GiB of memory") as refusal:
        tuner.tune(module, TuneOptions(), Job())
    assert refusal.value.code is ErrorCode.TOO_LARGE


@pytest.mark.parametrize(("parameter", "message"), [(1, "names no parameter"), (0, "no value of type s32")])
def test_an_impossible_range_is_refused(tuner, parameter, message):
    options = TuneOptions(ranges=(InputRange(parameter=parameter, low=0.2, high=0.8),))
    with pytest.raises(Refusal, match=message) as refusal:
        tuner.tune(lower(jnp.negative, np.zeros(4, "int32")), options, Job())
    assert refusal.value.code is ErrorCode.INVALID_OPTIONS


@pytest.mark.parametrize("path", sorted(BAD.glob("*")), ids=lambda path: path.name)
def test_a_bad_module_is_refused_with_its_cause(tuner, path):
    with pytest.raises(Refusal) as refusal:
        tuner.tune(path.read_bytes(), TuneOptions(), Job())
    assert refusal.value.code is not ErrorCode.INTERNAL


def test_the_tuner_keeps_jax_out_of_its_process():
    program = "import sys, fusetune_worker.tuner; assert 'jax' not in sys.modules"
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_broken_set_up_is_named(monkeypatch, tmp_path):
    (tmp_path / "jaxlib.py").write_text("raise ImportError('libcuda.so.1 is missing')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with pytest.raises(RuntimeError, match=r"libcuda\.so\.1 is missing"):
        find_devices()
