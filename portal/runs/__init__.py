FEATURES = ("tallies", "erasure")
