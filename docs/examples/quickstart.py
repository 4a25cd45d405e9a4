"""Three fits to the bundled data: least squares, a smooth curve, and a robust fit."""

import statreg as sr

penguins = sr.datasets.load("penguins")
print(sr.fit("body_mass_g ~ flipper_length_mm + species + sex", penguins).summary(), end="\n\n")

curve = sr.fit("bill_depth_mm ~ poly(flipper_length_mm, 2) + rbf(flipper_length_mm)", penguins)
print(curve.summary(), end="\n\n")

stackloss = sr.datasets.load("stackloss")
print(sr.fit("stackloss ~ .", stackloss, family="huber").summary())
