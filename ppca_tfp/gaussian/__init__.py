"""The fitted density and its masked kernel: posteriors, likelihood and statistics."""
