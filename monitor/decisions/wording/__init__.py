"""The engine's findings in words, and as the documented fields of events."""
