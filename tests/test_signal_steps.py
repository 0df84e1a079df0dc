"""Denoising, features and federated LDA, against the libraries that work on pooled data."""

import json
from pathlib import Path

import numpy as np
import pytest
import pywt
from PyEMD import EMD
from scipy import stats
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from support import model_bytes, run

import covey
from covey.data.recording import Recording
from covey.data.windows import cut_windows
from covey.errors import CoveyError
from covey.experiment.signal_settings import FEATURES, Signal
from covey.signal.emd import drop_modes
from covey.signal.features import statistics
from covey.signal.wavelets import shrink
from covey.statistics import discriminants
from covey.statistics.discriminants import Projection, scatter

FUSED = ["statistics", "amplitude", "differences"]


def noisy(length, count=1, seed=0):
    random, t = np.random.default_rng(seed), np.arange(length)
    return 10 + 3 * np.sin(t / 9) + t / 50 + random.normal(size=(count, length))


@pytest.mark.parametrize("length", [12, 40, 180, 2000])
def test_emd_matches_emd_signal(length):
    for signal in noisy(length, 20 if length < 2000 else 2):
        reference = EMD()
        reference.emd(signal)
        for modes in (1, 2, 4):
            expected = signal - reference.imfs[:modes].sum(0)
            np.testing.assert_allclose(drop_modes(signal, modes), expected, atol=1e-7)


def test_emd_keeps_trends_takes_flat_peaks_and_ignores_units():
    for trend in (np.zeros(30), np.arange(30.0), np.sin(np.linspace(0, 6, 30))):
        np.testing.assert_array_equal(drop_modes(trend, 3), trend)
    signal = np.r_[7.5, 7.25, 7.75, noisy(200)[0].round(), 7.5]
    np.testing.assert_allclose(drop_modes(signal, 1), signal - EMD().emd(signal)[0], atol=1e-7)
    np.testing.assert_array_equal(drop_modes(signal / 2**30, 2), drop_modes(signal, 2) / 2**30)


@pytest.mark.parametrize(("wavelet", "levels", "length"), [("db4", None, 181), ("haar", 2, 64)])
def test_wavelet_shrinkage_matches_pywavelets(wavelet, levels, length):
    signals = noisy(length, 3) * [[1], [5], [0.1]]
    for signal, ours in zip(signals, shrink(signals, wavelet, levels), strict=True):
        coarse, *details = pywt.wavedec(signal, wavelet, level=levels)
        limit = np.median(abs(details[-1])) / 0.6745 * np.sqrt(2 * np.log(length))
        soft = [pywt.threshold(level, limit, "soft") for level in details]
        np.testing.assert_allclose(ours, pywt.waverec([coarse, *soft], wavelet)[:length])


def test_statistics_match_scipy():
    x = np.exp(noisy(50, 4) / 5)
    theirs = [x.mean(1), x.var(1), x.std(1), stats.skew(x, 1), stats.kurtosis(x, 1)]
    np.testing.assert_allclose(statistics(x), np.stack(theirs, 1))


def recording(readings=200, seed=0):
    values = noisy(readings, 12, seed).T.reshape(readings, 2, 6).astype(np.float32)
    return Recording(np.arange(readings) / 20, values)


def test_fusion_joins_its_parts_with_that_for_lda_first():
    alone = {it: cut_windows(recording(), Signal(features=it, bands=3))[0] for it in FEATURES}
    assert alone["amplitude"].shape == (5, 6, 40)
    np.testing.assert_array_equal(alone["differences"].ravel(), np.diff(alone["amplitude"]).ravel())
    for first in FEATURES:
        signal = Signal(features=FEATURES, lda=first, bands=3)
        x, _, _ = cut_windows(recording(), signal)
        order = [first, *(name for name in FEATURES if name != first)]
        parts = [alone[name].reshape(5, -1) for name in order]
        np.testing.assert_allclose(x[..., 0], np.hstack(parts), atol=1e-5)
        assert signal.lda_inputs(x.shape[1]) == parts[0].shape[1]


def test_a_window_depends_only_on_its_span():
    signal = Signal(features=FEATURES, emd_modes=1, wavelet="db2", rolling_mean=0.2, step=1.0)
    x, spans, _ = cut_windows(recording(), signal)
    start, stop = spans[3]
    other = recording(seed=1)
    other.values[start:stop] = recording().values[start:stop]
    changed = cut_windows(other, signal)[0]
    np.testing.assert_allclose(changed[3], x[3], atol=1e-4)
    assert not np.allclose(changed[2], x[2], atol=1e-4)
    plain = cut_windows(recording(), signal.model_copy(update={"emd_modes": 0}))[0]
    assert not np.allclose(plain[3], x[3], atol=1e-4)


def federated(shrinkage, classes=4):
    """Clients of unlike classes and offsets, far from zero."""
    random = np.random.default_rng(0)
    y = np.sort(random.integers(4, size=300))
    x = 1000 + random.normal(size=(4, 7))[y] + random.normal(size=(300, 7)) @ random.random((7, 7))
    parts = np.split(np.arange(300), [40, 190])
    x[parts[1]] += 0.5
    clients = [scatter(x[part], y[part], classes) for part in parts]
    fitted = discriminants.fit(Projection(7, classes - 1), clients, shrinkage)
    return x, y, fitted.apply(x[..., None])[..., 0]


def test_lda_matches_scikit_learn_on_pooled_data():
    x, y, ours = federated(0.0)
    theirs = LinearDiscriminantAnalysis(solver="eigen").fit_transform(x, y)
    theirs -= theirs.mean(0)
    np.testing.assert_allclose(ours, theirs * np.sign(ours[0] * theirs[0]), atol=1e-7)


def test_shrunk_lda_gives_scikit_learns_probabilities():
    x, y, ours = federated(0.3)
    means = np.stack([ours[y == label].mean(0) for label in range(4)])
    odds = np.bincount(y) * np.exp(-np.square(ours[:, None] - means).sum(2) / 2)
    theirs = LinearDiscriminantAnalysis(solver="lsqr", shrinkage=0.3).fit(x, y).predict_proba(x)
    np.testing.assert_allclose(odds / odds.sum(1, keepdims=True), theirs, atol=1e-6)


def test_a_class_without_training_data_adds_a_silent_direction():
    np.testing.assert_allclose(
        federated(0.1, classes=5)[2], np.pad(federated(0.1)[2], [(0, 0), (0, 1)]), atol=1e-8
    )


@pytest.fixture
def settings():
    """Three sites, whose labels differ in the level of one channel each."""
    Path("reader.py").write_text(
        "import io, covey, numpy as np\n"
        "def read(content):\n"
        "    values = np.load(io.BytesIO(content))\n"
        "    return covey.Recording(np.arange(len(values)) / 20, values)\n"
    )
    random = np.random.default_rng(0)
    for site, label, trial in np.ndindex(3, 3, 5):
        Path(f"data/s{site}/k{label}").mkdir(parents=True, exist_ok=True)
        values = random.normal(size=(80, 3)) + 4 * np.eye(3)[label]
        np.save(f"data/s{site}/k{label}/{trial}.npy", values)
    data = {"format": "custom", "reader": "reader.py:read", "path": "data", "cache": False}
    return {
        "data": data | {"pattern": "{client}/{label}/{trial}.npy"},
        "signal": {"window": 1, "wavelet": "haar", "features": FUSED, "lda": "amplitude"},
        "scaling": {"inputs": "standard"},
        "training": {"optimizer": "adam", "epochs": 5, "batch_size": 8},
        "model": {"name": "dense", "hidden": [16], "dropout": 0},
    }


def test_a_run_keeps_its_discriminants_for_predict_and_resume(settings):
    result = run(settings | {"rounds": 3})
    problem = json.loads((result.path / "run.json").read_text())["problem"]
    assert np.shape(problem["projection"]["directions"]) == (2, 60)
    assert result.model[1].in_features == 2 + 3 * 5 + 3 * 19
    files = sorted(Path("data").glob("*/*/*.npy"))
    said = [it.prediction for it in covey.predict(result.path, files)]
    assert said == [file.parent.name for file in files]
    run(settings, out="short")
    resumed = run(settings | {"rounds": 3}, out="short", resume=True)
    assert model_bytes(resumed) == model_bytes(result)


def test_test_data_does_not_shape_the_discriminants(settings):
    settings["split"] = {"kind": "holdout", "holdout": {"client": "s2"}}
    before = run(settings).facts.problem
    for file in Path("data/s2").glob("*/*.npy"):
        np.save(file, 3 * np.load(file))
    assert run(settings).facts.problem == before


PRIVATE = {"privacy.epsilon": 1, "privacy.classes": ["k0", "k1", "k2"], "scaling.inputs": "none"}


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"signal.features": ["amplitud"]}, "Did you mean 'amplitude'"),
        ({"signal.features": []}, "at least one"),
        ({"signal.lda": "motion"}, "must name one of signal.features"),
        ({"signal.lda": None, "signal.lda_shrinkage": 0.5}, "has no effect"),
        ({"signal.wavelet": "db44"}, "is unknown"),
        ({"signal.wavelet": "db20"}, "needs a longer window"),
        ({"signal.wavelet": None, "signal.wavelet_levels": 2}, "has no effect"),
        ({"signal.bands": 4}, "3 subcarriers"),
        ({"signal.rate": 1000}, "3,000 values a window, past its limit of 2,048"),
        ({"signal.rate": 200, "signal.lda_shrinkage": 0}, "Raise signal.lda_shrinkage"),
        (PRIVATE, "Under privacy, signal.lda"),
    ],
)
def test_refusals(settings, overrides, message):
    with pytest.raises(CoveyError, match=message):
        run(settings, set=overrides)
