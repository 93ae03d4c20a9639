"""Run folders: their locks, checkpoints and formats."""
