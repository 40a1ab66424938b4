"""Our own formulas, a module for each family. Their parameters are named as in the aten schema."""
