"""What a cache knows about a problem: look-up, the nearest tuned problems, and pins."""
