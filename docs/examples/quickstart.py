"""Three fits to the bundled data: a smooth curve, least squares, and a mixed model."""

import statreg as sr

crash = sr.datasets.load("motorcycle")
curve = sr.fit("acceleration ~ poly(time, 5) + rbf(time)", crash, cov="HC1")
print(curve.summary(), end="\n\n")

penguins = sr.datasets.load("penguins")
print(sr.fit("body_mass_g ~ flipper_length_mm + species + sex", penguins).summary(), end="\n\n")

fries = sr.datasets.load("fries")
print(sr.fit("potato ~ week + oil + (1 + week | taster) + (1 | taster:week)", fries).summary())
