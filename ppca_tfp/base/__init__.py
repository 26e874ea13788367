"""The estimator contract: fitting safely, the calls about gaps, progress and saving."""
