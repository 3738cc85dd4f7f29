"""The released home of the requests, which now live in `specvlm_cli.requests`."""

from specvlm_cli.requests import *  # noqa: F403
from specvlm_cli.requests import Calls, IfCached, ImageRef

Asking, Peek, Picture = Calls, IfCached, ImageRef
