"""Which orders to draw, and their weights: a row law, a slot law, and the tilt towards both."""
