"""The report that `coupling-lab analyze` writes."""
