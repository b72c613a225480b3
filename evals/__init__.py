FEATURES = ("evaluators", "results", "backfills", "sampling", "budgets", "datasets", "experiments", "gates")
