"""A long, seeded mix of good and bad requests, while workers are killed and models are reloaded."""
