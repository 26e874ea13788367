"""The estimator contract: validation, frames in and out, progress and saving."""
