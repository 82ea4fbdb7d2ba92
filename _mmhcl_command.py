"""Where the ``mmhcl`` script starts.

``import mmhcl`` registers everything, which takes torch and some seconds. Coming through this
module, it leaves that to the command that runs, so that ``--help`` answers at once.
"""

from mmhcl.cli import main

__all__ = ['main']
