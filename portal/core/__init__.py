FEATURES = ("people", "keys", "oauth", "audit", "limits")
