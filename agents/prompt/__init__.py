"""What the model is shown, and how much of it fits."""
