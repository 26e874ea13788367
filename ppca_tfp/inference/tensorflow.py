"""The one place that imports TensorFlow, so that it loads late and quietly."""

import os

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
# oneDNN announces itself whatever the log level, and has no float64 kernels to offer.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")

import tensorflow as tf
import tensorflow_probability as tfp
import tf_keras

tfd = tfp.distributions
tfb = tfp.bijectors

__all__ = ["tf", "tf_keras", "tfb", "tfd", "tfp"]
