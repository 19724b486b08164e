"""Named models, built from hub weights or downloaded whole, and how models are installed."""
