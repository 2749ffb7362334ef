"""Questions asked once, of files or of a history: check, gate, replay, apply, init and advise."""
