"""Linear models: x = W z + μ + noise.

Each model has a folder, with its class in `estimator` and its routes beside it. They share:

    model, variational_model          the fitted attributes and calls
    spectrum, closed_form             eigenvectors of the covariance, and PPCA from them
    starts, em, prior, routes         EM over z or over the gaps, and which is quicker
    dimension, columns, trials        choosing M, the columns that count, and the fits that judge it
    vi, surrogate, latent_surrogate   every `method="vi"`, and its trainable posterior
    hmc, charts, draws                every `method="hmc"`, its coordinates, and aligning draws
    setting, given_priors, copyable   what both begin from, and the user's priors
"""
