"""Random operators, all built on the two draws in `primitives`."""
