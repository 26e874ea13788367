"""Clusters and mixtures of Gaussians, with the gaps in a table marginalised exactly."""
