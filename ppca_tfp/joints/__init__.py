"""The models as TFP joint distributions. They share no likelihood code with the exact route."""
