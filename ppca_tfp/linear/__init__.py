"""Linear models: x = W z + μ + noise.

Each model has a folder, with its class in `estimator` and its routes beside it. They share:

    model, variational_model    the fitted attributes and calls
    spectrum, closed_form       eigenvectors of the covariance, and PPCA from them
    starts, em, routes          EM over z or over the gaps, and which is quicker
    dimension, columns          choosing M, and the columns that count towards it
    trials                      fits with cells hidden, which judge M
    surrogate                   the trainable posterior of every `method="vi"`
"""
