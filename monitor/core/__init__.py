"""What every layer shares: times, events, wording and atomic writes."""
