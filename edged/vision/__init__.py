"""From a picture to a model's input, and from its output to labels."""

from pathlib import Path

# "Coffee cup" by Rachel Michetti, CC0, from scikit-image's sample data.
SAMPLE = Path(__file__).with_name("sample.jpg")
