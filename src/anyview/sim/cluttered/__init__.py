"""The cluttered world: a room, a patterned table, other objects and shadows, drawn without GL."""
