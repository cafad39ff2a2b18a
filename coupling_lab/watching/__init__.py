"""One real training run: F, the unused rows' loss and the bias along it, in any framework."""
