"""Review of a survey's events: a local web application, and the same decisions for the API."""
