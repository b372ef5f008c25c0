"""Colour harmonisation: six white-box filters, and a network that predicts their arguments."""
