"""Tasks that combine models: imputing, pooling, choosing a dimension and cross-checking."""
