"""Variances, confidence intervals and hypothesis tests, as functions of arrays."""
