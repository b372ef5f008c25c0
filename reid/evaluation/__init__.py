"""Evaluation of a model on a data set: ranking metrics, calibration and text search."""
