import threading
from concurrent.futures import wait

from missionlog.actors.threads import SPARE, Threads
from project import until


def test_many_short_jobs_share_a_few_threads():
    threads, used = Threads(), set()
    for _ in range(500):
        jobs = [threads.submit(threading.current_thread) for _ in range(8)]
        used.update(job.result() for job in jobs)
    assert len(used) <= 16  # a thread is spare again a moment after its result is known


def test_no_job_waits_and_the_threads_of_a_burst_end():
    threads, together = Threads(), threading.Barrier(SPARE * 3, timeout=30)

    def meet():
        together.wait()
        return threading.current_thread()

    used = {job.result() for job in wait(threads.submit(meet) for _ in range(SPARE * 3)).done}
    assert len(used) == SPARE * 3
    until(lambda: sum(thread.is_alive() for thread in used) == SPARE)
