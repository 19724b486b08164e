"""What puts edged on a board."""
