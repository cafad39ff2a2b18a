"""From samples to limits: of means, of gaps, and of exponents."""
