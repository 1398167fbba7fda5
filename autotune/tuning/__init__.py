"""The search for the fastest configuration: the only importer of optuna and joblib."""
