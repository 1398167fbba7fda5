"""Making, checking and pruning the files that ship with an application."""
