"""The built-in operators, a module for each kind."""
