"""Fair tuning: locate each arm's best configuration, then confirm it on fresh seeds."""
