"""Build the API reference in site/. Run it as `python docs/examples/reference.py`."""

from pathlib import Path

import pdoc

import statreg

# pdoc reads a module's namespace, which holds these names only once they have been imported.
vars(statreg).update({name: getattr(statreg, name) for name in statreg.__all__})
pdoc.render.configure(docformat="numpy")
pdoc.pdoc("statreg", "statreg.sklearn", output_directory=Path("site"))
