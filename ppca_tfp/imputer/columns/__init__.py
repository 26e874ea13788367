"""Models of one column given others, which correct the latent models and draw synthetic rows."""
