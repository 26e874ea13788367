"""Nonlinear reduction: kernel PCA, MDS, Isomap, LLE and autoencoders."""
