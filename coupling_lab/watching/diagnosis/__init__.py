"""Why a run's loss does what it does: first what the log did, then the cause of each move."""
