"""What `import mxnet` finds in a child of a process that has called `mxops.gluon_compat.install()`."""

import sys

from mxops.gluon_compat import install

del sys.modules["mxnet"]
install()
