"""A tune as stages: the baseline, the search, refining the winners, and storing them."""
