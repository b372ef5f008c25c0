"""ACE sequences: a coat encoded as the stripe minutiae along a scan path."""
