"""The commands. Each passes its options to the API function of its name, and prints the report."""
