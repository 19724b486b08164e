"""The protocols. These modules only translate; `edged.serving.core` holds the logic."""
