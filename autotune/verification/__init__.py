"""`autotune verify`: seeded cases for any operator, each judged against a float64 reference."""
