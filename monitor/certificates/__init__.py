"""Counterfactual certificates: reading them, judging them, and the ledger that keeps them."""
