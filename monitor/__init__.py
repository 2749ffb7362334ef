"""calwatch keeps a deployed binary classifier's probabilities true."""
