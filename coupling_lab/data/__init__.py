"""Files, data frames and arrays, turned into features and targets that a problem can take."""
