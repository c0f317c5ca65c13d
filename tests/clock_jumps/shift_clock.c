/* Preloaded into a process, this adds `clock_offset_seconds` to its system clock. */
#define _GNU_SOURCE
#include <sys/syscall.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

long clock_offset_seconds = 0;

int clock_gettime(clockid_t clock_id, struct timespec *result) {
    int status = syscall(SYS_clock_gettime, clock_id, result);
    if (status == 0 && (clock_id == CLOCK_REALTIME || clock_id == CLOCK_REALTIME_COARSE))
        result->tv_sec += clock_offset_seconds;
    return status;
}

int gettimeofday(struct timeval *result, void *zone) {
    int status = syscall(SYS_gettimeofday, result, zone);
    if (status == 0)
        result->tv_sec += clock_offset_seconds;
    return status;
}
