"""ObserverBench records episodes exactly, proves it by replay, and lets you query them.

The public Python interface is the names in `__init__.pyi`, here and in `observerbench.tasks`.
Each is imported when first used, so that importing the package stays light.
"""

from importlib.metadata import version

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__version__ = version(__name__)
