"""The threads in which an agent's plain functions run."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial

from .activity import ThreadJob, current_activity

SPARE = 64


class Threads(ThreadPoolExecutor):
    """No job waits for a thread, since a call that queued for one would count as sent.

    One large stock pool will not do: it loses count of its idle threads, and grows to its limit.
    """

    def __init__(self) -> None:
        super().__init__()
        self._spare: deque[ThreadPoolExecutor] = deque(maxlen=SPARE)  # one that drops out ends

    def submit[**P, T](self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        thread = self._spare.pop() if self._spare else ThreadPoolExecutor(1)
        job = partial(fn, *args, **kwargs)
        activity = current_activity.get()
        future = thread.submit(ThreadJob(activity, job).run_function if activity else job)
        future.add_done_callback(lambda _: self._spare.append(thread))
        return future
