"""Linear models of counts, ratings and categories: y = W z + μ + noise underlies each cell."""
