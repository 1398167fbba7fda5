"""The model that predicts which configuration to try next: a Gaussian process on ranks."""
