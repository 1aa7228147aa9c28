"""Cameras, views and the maps made from them. Metres, OpenCV axes, z-depth, pixel centres on integers."""
