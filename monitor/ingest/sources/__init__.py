"""Finding what is new in a model's files and tables."""
