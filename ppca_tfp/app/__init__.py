"""Files, experiment configs, the command line and the explorer."""
