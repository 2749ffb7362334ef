"""The fault harness: a real daemon on a real store, hurt while it works."""
