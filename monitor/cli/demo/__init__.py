"""The demonstration: a simulated lender, watched by the real monitor."""
