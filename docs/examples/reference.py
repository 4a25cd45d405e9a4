"""Build the API reference in site/. Run it as `python docs/examples/reference.py`."""

from pathlib import Path

import pdoc

pdoc.render.configure(docformat="numpy")

# pdoc leaves out what a class inherits from an undocumented one, which is most of `Fit`.
fit = pdoc.doc.Module.from_name("statreg").members["Fit"]
for member in fit.members.values():
    member.taken_from = fit.modulename, f"Fit.{member.name}"

pdoc.pdoc("statreg", "statreg.sklearn", output_directory=Path("site"))
