"""Programs as a user would write them."""

import numpy as np

from ppca_tfp.inference.tensorflow import tf, tfd


def program(steps):
    """Turn a generator of (n_rows, n_columns) into a joint."""

    def joint(n_rows, n_columns):
        return tfd.JointDistributionCoroutineAutoBatched(lambda: steps(n_rows, n_columns))

    return joint


def signal(n_rows, n_columns, unit=1.0):
    loadings = yield tfd.Normal(tf.zeros([2, n_columns]), 0.7 * unit, name="loadings")
    mean = yield tfd.Normal(tf.fill([n_columns], unit), unit, name="mean")
    latent = yield tfd.Normal(tf.zeros([n_rows, 2]), 1, name="latent")
    return latent @ loadings + mean


def gaussian(unit=1.0):
    @program
    def steps(n_rows, n_columns):
        centre = yield from signal(n_rows, n_columns, unit)
        noise = yield tfd.LogNormal(np.float32(np.log(0.3 * unit)), 0.3, name="noise")
        yield tfd.Normal(centre, noise, name="x")

    return steps


def robust(n_rows, n_columns):
    @tfd.JointDistributionCoroutineAutoBatched
    def model():
        centre = yield from signal(n_rows, n_columns)
        noise = yield tfd.HalfNormal(0.5, name="noise")
        yield tfd.StudentT(4, centre, noise, name="x")

    return model


@program
def counts(n_rows, n_columns):
    yield tfd.Poisson(log_rate=(yield from signal(n_rows, n_columns)) + 1, name="x")


@program
def topics(n_rows, n_columns):
    words = yield tfd.Dirichlet(tf.ones([3, n_columns]), name="words")
    shares = yield tfd.Sample(tfd.Dirichlet(tf.ones(3)), n_rows, name="shares")
    yield tfd.Independent(tfd.Poisson(200 * shares @ words), 2, name="x")


@program
def clusters(n_rows, n_columns):
    centres = yield tfd.Normal(tf.zeros([3, n_columns]), 3, name="centres")
    each = tfd.MultivariateNormalDiag(centres, tf.ones(n_columns))
    yield tfd.Sample(tfd.MixtureSameFamily(tfd.Categorical(tf.zeros(3)), each), n_rows, name="x")


def simulated(joint, n_rows=1500, n_columns=12):
    """Return a table from the joint, and the same with a fifth of its cells hidden."""
    truth = np.array(joint(n_rows, n_columns).sample(seed=[1, 2]).x, float)
    return truth, np.where(np.random.default_rng(0).random(truth.shape) < 0.2, np.nan, truth)
