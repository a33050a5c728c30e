"""Messages to tokens, positions and vision features, and the prefix tree that the models run on."""

import logging
import sys
from importlib import import_module
from importlib.util import find_spec

# On some processors, importing bitsandbytes asks the Hub for a compiled kernel, for a layout that we never use.
if "bitsandbytes" not in sys.modules and "kernels" not in sys.modules and find_spec("kernels"):
    sys.modules["kernels"] = None  # type: ignore[assignment]
    logging.getLogger("bitsandbytes.backends.cpu.ops").disabled = True  # it would advise installing `kernels`
    try:
        import_module("bitsandbytes")
    finally:
        del sys.modules["kernels"]
