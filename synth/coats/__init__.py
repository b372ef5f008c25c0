"""Stripe maps in the skin chart, painted from ACE sequences."""
