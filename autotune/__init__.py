"""An autotuner and kernel picker for neural networks."""
