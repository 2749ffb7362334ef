"""The long-running side: the daemon, its HTTP API, pages, metrics and alerts."""
