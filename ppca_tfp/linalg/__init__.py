"""Linear algebra that knows no model: small systems, leading eigenvectors and threads."""
