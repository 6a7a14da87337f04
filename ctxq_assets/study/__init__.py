"""The study file, and the rounds and arms that it describes."""
