"""Users' optimizers and arms, adapted to one protocol."""
