"""The Python interface: arrays and files in, and results with frames, plots and pages out."""
