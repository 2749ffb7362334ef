"""What a calibrator does to counterfactual plans, and the buffer that would protect them."""
