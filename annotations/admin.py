from annotations.blinding import before_showing_scores
from evals.blinding import blinding

blinding.hidden_from = before_showing_scores
