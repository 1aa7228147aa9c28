"""Read, test and recover cameras' calibration. NumPy only, so that a worker process need not load torch."""
