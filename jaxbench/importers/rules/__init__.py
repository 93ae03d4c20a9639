"""Whether the rows of a user's file are independent runs, scored alike."""
