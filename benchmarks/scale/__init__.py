"""What ten times the models, connections and pictures cost, and what a flood leaves to another model."""
