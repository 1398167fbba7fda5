"""A tune is four stages: baseline, search, refine and store. `pipeline` runs them in turn; a fleet shares them out."""
