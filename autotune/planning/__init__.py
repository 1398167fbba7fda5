"""From a model and what a cache knows to a program for the C runtime. Nothing here measures or compiles."""
