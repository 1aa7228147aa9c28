"""Robot models: the catalogue, model files, joint units, and drawing."""
