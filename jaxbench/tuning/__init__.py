"""Fair tuning: place each arm roughly, then let every seed climb to its own best point."""
