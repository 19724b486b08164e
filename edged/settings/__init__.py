"""What users can set: for the daemon, and for each model."""
