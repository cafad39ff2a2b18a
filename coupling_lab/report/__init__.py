"""The report that `analyze` and the command `coupling-lab analyze` write."""
