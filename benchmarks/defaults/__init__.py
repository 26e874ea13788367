"""Every imputing model, with its default arguments, on varied tables."""
