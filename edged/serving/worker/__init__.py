"""What runs in child processes. Only this side imports NumPy, Pillow and the engines."""
