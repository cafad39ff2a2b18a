"""Finding x*, and checking one that is given."""
