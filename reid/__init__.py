"""Re-identification: datasets, models, training, evaluation and the catalogue."""
