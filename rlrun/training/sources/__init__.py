"""The Source seam: experience from environments, through an adder, or from a data set."""
