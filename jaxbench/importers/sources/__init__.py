"""Where people keep their scores. Each reader turns one format into rows."""
