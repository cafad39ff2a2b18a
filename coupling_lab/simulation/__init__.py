"""From a problem, step sizes and visiting orders to iterates."""
