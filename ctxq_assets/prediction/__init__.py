"""Predict what new prompts will do, from their activations alone. Nothing is generated."""
