"""The safety layer: what the demonstrations showed, and what holds a live arm to it. It loads no torch."""
