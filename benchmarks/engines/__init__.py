"""Engines and models with no daemon: their answers, their times, and what the trial makes of them."""
