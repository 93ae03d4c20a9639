"""Learning problems: data for each seed, a loss, a metric and reference scores."""
