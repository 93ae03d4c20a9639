"""From a user's file of scores, or a stored report, to evidence that the judge can read."""
