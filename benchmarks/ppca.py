"""PPCA and PCA against ppca-rs, ppca-py, pyppca, scikit-learn and the textbook VI recipe."""

import subprocess
import sys
import time
import warnings
from functools import partial
from itertools import count, product

import numpy as np
import pandas as pd
from sklearn import decomposition
from threadpoolctl import threadpool_limits

import ppca_tfp as pt
from benchmarks.harness import capped, hide, peak_bytes, processor_timed, real_table, show, timed
from ppca_tfp.base.progress import listening
from ppca_tfp.gaussian.statistics import expected_statistics
from ppca_tfp.gaussian.table import Table
from ppca_tfp.linalg.threads import serial_blas

NEAR = 1e-3  # nats per observed cell below the optimum
CAP_RATIO = 35
START_UP = 4  # seconds allowed for a peer's process to start


def tables():
    """Yield a name, a complete table and the latent dimension."""
    for name, data, rank in [
        ("20,000 x 200", pt.make_low_rank(20_000, 200, 10, random_state=0).data, 10),
        ("MNIST", real_table("mnist_5k"), 20),
        ("200,000 x 20", pt.make_low_rank(200_000, 20, 4, random_state=0).data, 4),
        ("NCI60", real_table("nci60"), 10),
        ("S-PLUS", real_table("splus"), 4),
        ("oil flow", real_table("oil_flow"), 2),
    ]:
        if data is not None:
            yield name, data, rank


def per_cell(X, mean, loadings, noise):
    model = pt.PPCA.from_parameters(np.ravel(mean), loadings, float(noise))
    return model.score_samples(X).sum() / np.isfinite(X).sum()


def fit(X, rank, **arguments):
    return pt.PPCA(rank, random_state=0, progress=False, **arguments).fit(X)


def run_ppca_rs(X, rank, target, cap):
    from ppca_rs import Dataset, PPCAModel

    started = time.perf_counter()
    dataset = Dataset(X)
    model = PPCAModel.init(rank, dataset)
    spent = time.perf_counter() - started
    while spent < cap:
        started = time.perf_counter()
        model = model.iterate(dataset)
        spent += time.perf_counter() - started
        if per_cell(X, model.mean, model.transform, model.isotropic_noise**2) >= target:
            return "", spent
    return ">", spent


def time_ppca_rs(X, rank, target, cap):
    """Seconds to reach the target, not counting the checks, or a bound on them."""
    return capped(run_ppca_rs, X, rank, target, cap, seconds=2 * cap + START_UP) or (">", cap)


def run_ppca_py(X, rank, steps):
    from ppca import PPCA

    # It raises unless it converges, so let it "converge" as soon as it has taken these steps.
    model = PPCA(rank, steps + 2, steps, rtol=1e9, rotate_to_orthogonal=False, random_state=0)
    started = time.perf_counter()
    model.fit(X)
    seconds = time.perf_counter() - started
    return seconds, per_cell(X, model.mean_, model.components_.T, model.noise_variance_)


def time_ppca_py(X, rank, target, cap):
    """It cannot be resumed, so the bound is the longest run found that falls short."""
    first = capped(run_ppca_py, X, rank, 1, seconds=cap + START_UP)
    if first is None:
        return ">", cap
    (bound, _), steps = first, 1
    while bound < cap:
        steps = int(np.ceil(steps * 1.1 * cap / bound))
        seconds, score = run_ppca_py(X, rank, steps)
        if score >= target:
            while score >= target and steps > 1:
                steps = int(0.7 * steps)
                seconds, score = run_ppca_py(X, rank, steps)
            return ">" if score < target else "", seconds
        bound = seconds
    return ">", bound


def fits_with_gaps():
    from pyppca import ppca as pyppca

    rows = []
    for name, data, rank in tables():
        X = hide(data, 0.3)
        best = fit(X, rank, tol=1e-9)
        # The history includes the prior's penalty, which the peers do not pay.
        optimum = best.history_[-1]
        likelihood = per_cell(X, best.mean_, best.loadings_, best.noise_variance_)
        default, model = timed(partial(fit, X, rank))
        with warnings.catch_warnings(action="ignore"):
            steps = next(
                n for n in count(1) if fit(X, rank, max_iter=n).history_[-1] > optimum - NEAR
            )
            near = timed(partial(fit, X, rank, max_iter=steps))[0]
        row = {"table": name, "ours to 1e-3 (s)": near, "default (s)": default}
        row["default's gap"] = optimum - model.history_[-1]

        def ratios(prefix, seconds, near=near, default=default):
            return f"{prefix}{seconds / near:.3g}x ({prefix}{seconds / default:.3g}x)"

        cap = max(CAP_RATIO * default, 1.0)
        for peer, work in [("ppca-rs", time_ppca_rs), ("ppca-py", time_ppca_py)]:
            row[peer] = ratios(*work(X, rank, likelihood - NEAR, cap))
        np.random.seed(0)  # noqa: NPY002 - pyppca draws from the global generator.
        seconds, (axes, noise, mean, latent, _) = timed(partial(pyppca, X, rank, False), 3)
        loadings = axes * np.sqrt(np.maximum(latent.var(axis=0) - noise, 0))
        row |= {
            "pyppca": ratios("", seconds),
            "pyppca's gap": likelihood - per_cell(X, mean, loadings, noise),
        }
        rows.append(row)
    show("EM with 30% hidden: times quicker to within 1e-3 (and with defaults)", rows)


def iteration_against_its_products():
    rows = []
    for name, data, rank in list(tables())[:2]:
        X = hide(data, 0.3)
        mask, values = np.isfinite(X).astype(float), np.nan_to_num(X)
        wide, narrow = (
            np.ones((X.shape[1], (rank + 1) * (rank + 2) // 2)),
            np.ones((X.shape[1], rank + 1)),
        )

        def products(mask=mask, values=values, wide=wide, narrow=narrow):
            return (mask @ wide).T @ mask, (values @ narrow).T @ values

        ticks = []
        with listening(lambda _, ticks=ticks: ticks.append(time.perf_counter())):
            fit(X, rank, init="random", tol=1e-9)
        iteration = float(np.median(np.diff(ticks)))
        rows.append(
            {
                "table": name,
                "iteration (s)": iteration,
                "over its products": iteration / timed(products)[0],
            }
        )
    show("One EM iteration", rows)


def complete_fits():
    rows = []
    large = ("3,000 x 3,000", pt.make_low_rank(3000, 3000, 10, random_state=0).data, 10)
    for name, data, rank in [*tables(), large]:
        theirs = timed(partial(decomposition.PCA(rank, random_state=0).fit, data))[0]
        row = {"table": name, "scikit-learn (s)": theirs}
        for model in pt.PCA(rank, random_state=0), pt.PPCA(rank, random_state=0):
            row[type(model).__name__] = theirs / timed(partial(model.fit, data), 0.5)[0]
        rows.append(row)
    show("Complete tables: times quicker than scikit-learn's PCA", rows)


@threadpool_limits.wrap(limits=1)
def complete_calls():
    """On a table near zero and on one far from it, where scikit-learn's PCA loses digits."""
    peers = {"FactorAnalysis": decomposition.FactorAnalysis, "ICA": decomposition.FastICA}
    shapes, rng, rows = [(100_000, 16), (10_000, 150), (150, 3000)], np.random.default_rng(0), []
    for (n_rows, n_columns), offset in product(shapes, [0, 1e6]):
        X = rng.laplace(size=(n_rows, 5)) @ rng.normal(size=(5, n_columns))
        X += rng.normal(offset, 1, X.shape)
        for name in "PCA", "PPCA", "FactorAnalysis", "ICA":
            ours, peer = getattr(pt, name)(5), peers.get(name, decomposition.PCA)(5)
            row = {"model": name, "table": f"{n_rows:,} x {n_columns:,}", "offset": int(offset)}
            for call in "fit", "transform", "inverse_transform", "score_samples":
                # The peers' scores invert a D x D matrix.
                if hasattr(peer, call) and (call != "score_samples" or n_rows > n_columns):
                    given = ours.transform(X) if call == "inverse_transform" else X
                    theirs, own = (
                        min(processor_timed(partial(getattr(m, call), given))[0] for _ in range(3))
                        for m in (peer, ours)
                    )
                    row[call] = theirs / own
            rows.append(row)
    show("Complete arrays: scikit-learn's processor time over ours", rows)


def answers_and_memory():
    times, memory = [], []
    for name, data, rank in list(tables())[:4]:
        X = hide(data, 0.3)
        model, table = fit(X, rank), Table(X)
        row = {"table": name, "calibration": timed(lambda m=model: m.calibration_, 1e-9)[0]}
        with serial_blas():
            e_step = timed(
                partial(expected_statistics, model.density_.shifted(-table.mean), table), 0.3
            )[0]
        calls = {
            "transform": model.transform,
            "score_samples": model.score_samples,
            "impute": model.impute,
            "one draw": partial(model.sample_imputations, n_draws=1),
        }
        row["calibration"] /= e_step
        row |= {call: timed(partial(f, X), 0.3)[0] / e_step for call, f in calls.items()}
        row["impute, frame"] = timed(partial(model.impute, pd.DataFrame(X)), 0.3)[0] / e_step
        times.append(row)
        peaks = {"fit": peak_bytes(partial(fit, X, rank)) / X.nbytes}
        peaks |= {c: (peak_bytes(partial(f, X)) - f(X).nbytes) / X.nbytes for c, f in calls.items()}
        memory.append({"table": name, "input (MB)": X.nbytes / 1e6} | peaks)
    show("Answers, in E-steps", times)
    show("Peak memory beyond the input and the output, over the input's size", memory)


def textbook_vi(X, rank):
    """Mean field over W, μ, σ² and every z; 200 steps of Adam at 0.05."""
    import tf_keras

    from ppca_tfp.inference.tensorflow import tf, tfb, tfp
    from ppca_tfp.joints.ppca import ppca

    centre = np.nanmean(X, axis=0)
    joint = ppca(*X.shape, rank, mask=np.isfinite(X)).experimental_pin(x=np.nan_to_num(X - centre))
    rng = np.random.default_rng(0)
    start = {name: rng.normal(size=shape) for name, shape in joint.event_shape._asdict().items()}
    factors = {
        name: tfp.distributions.Independent(
            (tfp.distributions.LogNormal if name == "noise_variance" else tfp.distributions.Normal)(
                tf.Variable(value), tfp.util.TransformedVariable(0 * value + 0.1, tfb.Softplus())
            ),
            value.ndim,
        )
        for name, value in start.items()
    }
    surrogate = tfp.distributions.JointDistributionNamed(factors)
    optimizer = tf_keras.optimizers.Adam(0.05)
    tfp.vi.fit_surrogate_posterior(joint.unnormalized_log_prob, surrogate, optimizer, 200, seed=0)
    means = {name: factor.mean().numpy() for name, factor in factors.items()}
    return means["mean"] + centre, means["loadings"], means["noise_variance"]


def variational():
    _, data, rank = next(tables())
    X = hide(data, 0.3)
    optimum = fit(X, rank).history_[-1]
    fit(X[:100, :5], 2, method="vi")  # Loads TensorFlow for both contestants.
    ours, model = timed(partial(fit, X, rank, method="vi"))
    theirs, parameters = timed(partial(textbook_vi, X, rank))
    row = {"default VI (s)": ours, "textbook (s)": theirs, "times quicker": theirs / ours}
    row["our gap"] = optimum - per_cell(X, model.mean_, model.loadings_, model.noise_variance_)
    row["its gap"] = optimum - per_cell(X, *parameters)
    show("VI on 20,000 x 200 with 30% hidden", [row])


def start_up():
    ours = (
        "import ppca_tfp as pt\n"
        "pt.PPCA(2).fit(pt.hide_at_random(pt.make_low_rank(200, 10, 2).data, 0.3))"
    )
    seconds = [
        timed(partial(subprocess.run, [sys.executable, "-c", program], check=True), 5)[0]
        for program in ("import sklearn, pandas", ours)
    ]
    show(
        "Start-up",
        [{"import sklearn, pandas (s)": seconds[0], "import ours and fit (s)": seconds[1]}],
    )


PARTS = [
    fits_with_gaps,
    iteration_against_its_products,
    complete_fits,
    complete_calls,
    answers_and_memory,
    start_up,
    variational,
]

if __name__ == "__main__":
    for part in PARTS:
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
