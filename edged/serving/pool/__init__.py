"""The runners and their worker processes: which to hold, and keeping them alive and on the best engine."""
