"""Conclusions from predictions: estimates, comparisons, slices, thresholds and the gate."""
