"""Times a model in autotune and in other engines, each in a process of its own."""
