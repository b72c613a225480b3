FEATURES = ("queues", "judgments", "calibration", "rubrics")
