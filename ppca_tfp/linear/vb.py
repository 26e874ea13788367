from ppca_tfp.linear.bayesian_pca.vb import fit_vb  # noqa
