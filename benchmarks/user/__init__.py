"""What a user of each peer would write. It runs in the peer's environment and imports nothing of edged."""
