"""Taking predictions and labels in: each row once, and the roll-ups moved by the delta."""
