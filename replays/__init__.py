FEATURES = ("executions", "suites", "uploads")
