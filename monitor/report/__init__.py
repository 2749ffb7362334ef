"""Reports: one HTML file with no script, that needs no network and prints well."""
