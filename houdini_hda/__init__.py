"""Code that runs inside hython: it renders USD stages and builds the digital asset."""
