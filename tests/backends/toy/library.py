import numpy as np


def compute(problem, operands, passes, width):
    """More passes take longer, and a width of 4 is wrong, so a tune has something to find and something to reject."""
    for _ in range(passes):
        result = problem.reference(*operands)
    return result + np.float32(width == 4)
