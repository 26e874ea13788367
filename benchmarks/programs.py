"""`JointModel`, untuned, against NumPyro's SVI with `AutoNormal`, tuned on the hidden cells.

Each timed fit has a new process, so compilation counts. Imports do not.
"""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from benchmarks.harness import capped, hide, show

LIKELIHOODS, SIZES = ("Student-t", "Poisson"), ((2000, 30), (20_000, 100))
RANK, DEGREES, NOISE = 5, 4.0, 0.5
RATES, MOST_STEPS, STAGE_STEPS = (0.01, 0.03, 0.1), 1000, 50
# Intervals come from draws, so they are judged on the first rows alone.
JUDGED_ROWS, N_DRAWS = 1000, 200


def simulated(likelihood: str, n_rows: int, n_columns: int) -> tuple[np.ndarray, np.ndarray]:
    """Return a table, and the same with a fifth of its cells hidden."""
    rng = np.random.default_rng(1)
    signal = rng.normal(size=(n_rows, RANK)) @ rng.normal(size=(RANK, n_columns))
    mean = rng.normal(size=n_columns)
    if likelihood == "Poisson":
        truth = rng.poisson(np.exp(1 + 0.3 * signal + 0.5 * mean)).astype(float)
    else:
        truth = signal + mean + NOISE * rng.standard_t(DEGREES, signal.shape)
    return truth, hide(truth, 0.2)


def error(filled: np.ndarray, truth: np.ndarray, data: np.ndarray) -> float:
    return float(np.sqrt(np.mean((filled - truth)[np.isnan(data)] ** 2)))


def judged(
    fit_and_fill: Callable[[], np.ndarray],
    interval: Callable[[], Any],
    truth: np.ndarray,
    data: np.ndarray,
) -> dict[str, float]:
    started, cpu_started = time.perf_counter(), time.process_time()
    filled = fit_and_fill()
    times = {"seconds": time.perf_counter() - started, "CPU (s)": time.process_time() - cpu_started}
    (low, high), first = interval(), truth[:JUDGED_ROWS]
    is_covered = ((low <= first) & (first <= high))[np.isnan(data[:JUDGED_ROWS])]
    return {"RMSE": error(filled, truth, data), "coverage": is_covered.mean(), **times}


def ours(likelihood: str, size: tuple[int, int]) -> dict[str, float]:
    from ppca_tfp import JointModel
    from ppca_tfp.inference.tensorflow import tf, tfd

    def joint(n_rows: int, n_columns: int) -> Any:
        @tfd.JointDistributionCoroutineAutoBatched
        def model() -> Any:
            loadings = yield tfd.Normal(tf.zeros([RANK, n_columns]), 1, name="loadings")
            mean = yield tfd.Normal(tf.zeros(n_columns), 3, name="mean")
            latent = yield tfd.Normal(tf.zeros([n_rows, RANK]), 1, name="latent")
            if likelihood == "Poisson":
                yield tfd.Poisson(log_rate=latent @ loadings + mean, name="x")
            else:
                noise = yield tfd.HalfNormal(1.0, name="noise")
                yield tfd.StudentT(DEGREES, latent @ loadings + mean, noise, name="x")

        return model

    # The library puts off these imports until a fit.
    import ppca_tfp.tfp.fitting
    import ppca_tfp.tfp.predictive  # noqa: F401

    truth, data = simulated(likelihood, *size)
    model = JointModel(joint, random_state=0, progress=False)
    return judged(
        lambda: model.fit(data).impute(data),
        lambda: model.impute_interval(data[:JUDGED_ROWS]),
        truth,
        data,
    )


class Peer:
    """The same model in NumPyro: every row at every step, and the steps in a compiled loop."""

    def __init__(self, likelihood: str, data: np.ndarray) -> None:
        import jax
        import numpyro
        from numpyro import distributions

        numpyro.enable_validation(False)
        n_rows, n_columns = data.shape

        def normal(name: str, scale: float, *shape: int) -> Any:
            return numpyro.sample(name, distributions.Normal(0, scale).expand(shape).to_event())

        def model(x: Any, mask: Any) -> None:
            loadings, mean = normal("loadings", 1, RANK, n_columns), normal("mean", 3, n_columns)
            centre = normal("latent", 1, n_rows, RANK) @ loadings + mean
            if likelihood == "Poisson":
                # Its log density but for a constant, which spares the peer an lgamma and a log.
                each = x * centre - jax.numpy.exp(centre)
            else:
                noise = numpyro.sample("noise", distributions.HalfNormal(1))
                each = distributions.StudentT(DEGREES, centre, noise).log_prob(x)
            numpyro.factor("x", jax.numpy.where(mask, each, 0).sum())

        self.model, self.likelihood, self.data = model, likelihood, data

    def stages(self, rate: float) -> Any:
        """Yield the guide's parameters after each stage."""
        import jax
        from numpyro import infer, optim

        # The default start is uniform on (-2, 2), from which a count model's rates are vast.
        guide = infer.autoguide.AutoNormal(self.model, init_loc_fn=infer.init_to_median)
        svi = infer.SVI(self.model, guide, optim.Adam(rate), infer.Trace_ELBO())
        cells = jax.device_put((np.nan_to_num(self.data), np.isfinite(self.data)))

        @jax.jit
        def stage(state: Any, cells: Any) -> Any:
            return jax.lax.scan(lambda now, _: svi.update(now, *cells), state, None, STAGE_STEPS)[0]

        # Left to itself, `init` compiles each operation apart, which takes seconds longer.
        state = jax.jit(svi.init)(jax.random.key(0), *cells)
        while True:
            state = stage(state, cells)
            yield {name: np.asarray(part) for name, part in svi.get_params(state).items()}

    def fill(self, found: dict[str, np.ndarray]) -> np.ndarray:
        """Return each cell's mean under the guide; for counts, that of a log-normal rate."""
        latent, loadings = found["latent_auto_loc"], found["loadings_auto_loc"]
        centre = latent @ loadings + found["mean_auto_loc"]
        if self.likelihood != "Poisson":
            return centre
        return np.exp(centre + found["latent_auto_scale"] ** 2 @ loadings**2 / 2)

    def interval(self, found: dict[str, np.ndarray]) -> np.ndarray:
        """Return the ends of 90% intervals, by the library's own rule for tied counts."""
        from ppca_tfp.tfp.intervals import central_interval

        rng = np.random.default_rng(0)

        def drawn(name: str, part: Any = ...) -> np.ndarray:
            loc, scale = found[f"{name}_auto_loc"][part], found[f"{name}_auto_scale"][part]
            return rng.normal(loc, scale, (N_DRAWS, *loc.shape))

        centre = drawn("latent", slice(JUDGED_ROWS)) @ drawn("loadings") + drawn("mean")[:, None]
        if self.likelihood == "Poisson":
            cells = rng.poisson(np.exp(centre))
        else:
            noise = np.exp(drawn("noise"))[:, None, None]
            cells = centre + noise * rng.standard_t(DEGREES, centre.shape)
        ends = central_interval(cells.reshape(N_DRAWS, -1).T, 0.05)
        return np.reshape(ends, (2, *centre.shape[1:]))


def tuned(likelihood: str, size: tuple[int, int]) -> dict[str, tuple[float, int]]:
    """Return the rate and stages of the peer's least error, and of its first within 1% of that."""
    truth, data = simulated(likelihood, *size)
    peer, errors = Peer(likelihood, data), {}
    for rate in RATES:
        for count, found in zip(
            range(1, MOST_STEPS // STAGE_STEPS + 1), peer.stages(rate), strict=False
        ):
            with np.errstate(over="ignore", invalid="ignore"):
                errors[rate, count] = np.nan_to_num(
                    error(peer.fill(found), truth, data), nan=np.inf
                )
    best = min(errors, key=errors.__getitem__)
    near = [each for each in errors if errors[each] <= 1.01 * errors[best]]
    return {"best": best, "quickest": min(near, key=lambda each: (each[1], errors[each]))}


def theirs(likelihood: str, size: tuple[int, int], rate: float, n_stages: int) -> dict[str, float]:
    truth, data = simulated(likelihood, *size)
    peer, found = Peer(likelihood, data), dict[str, np.ndarray]()

    def fit_and_fill() -> np.ndarray:
        for _, latest in zip(range(n_stages), peer.stages(rate), strict=False):
            found.update(latest)
        return peer.fill(found)

    return judged(fit_and_fill, lambda: peer.interval(found), truth, data)


def compared(likelihood: str, size: tuple[int, int]) -> list[dict[str, Any]]:
    def apart(work: Callable[..., Any], *more: Any) -> Any:
        return capped(partial(work, likelihood, size), *more, seconds=3600)

    table, own = f"{likelihood}, {size[0]:,} x {size[1]}", apart(ours)
    rows = [{"table": table, "fit": "JointModel", **own}]
    for title, (rate, n_stages) in apart(tuned).items():
        other = apart(theirs, rate, n_stages)
        rows.append(
            {
                "table": table,
                "fit": f"NumPyro's {title}: {n_stages * STAGE_STEPS:,} steps at {rate}",
                **other,
                "our error / its": own["RMSE"] / other["RMSE"],
                "our time / its": own["seconds"] / other["seconds"],
                "our CPU / its": own["CPU (s)"] / other["CPU (s)"],
            }
        )
    return rows


def main() -> None:
    rows = [row for size in SIZES for name in LIKELIHOODS for row in compared(name, size)]
    show("JointModel against NumPyro, with 20% hidden and 90% intervals", rows)


if __name__ == "__main__":
    main()
