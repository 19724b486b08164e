"""How one daemon behaves under load: its pool, its memory, its streams, and its growth with the work."""
