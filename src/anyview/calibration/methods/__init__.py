"""The ways to find a camera, behind one interface."""
