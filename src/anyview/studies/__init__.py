"""Experiments that record, train and evaluate in one go."""
