"""The one place that imports TensorFlow, so that it loads late and quietly."""

import os

import numpy as np

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
# oneDNN announces itself whatever the log level, and has no float64 kernels to offer.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")

import tensorflow as tf
import tensorflow_probability as tfp

tfd = tfp.distributions
tfb = tfp.bijectors

__all__ = ["new_seed", "tf", "tfb", "tfd", "tfp"]


def new_seed(rng: np.random.Generator) -> np.ndarray:
    """Return a seed for TFP's stateless samplers."""
    return rng.integers(2**31, size=2, dtype=np.int32)
