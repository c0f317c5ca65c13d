"""A module whose import never ends, and uses no CPU."""

import threading

threading.Event().wait()
