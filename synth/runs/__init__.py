"""The run directory: its files, its plan and the shards that divide its work."""
