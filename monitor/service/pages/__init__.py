"""The daemon's web pages. They only read, hold no script, and share the report's parts."""
