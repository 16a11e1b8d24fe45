/* The driver's view of a POSIX system: costs are nanoseconds, and noisy. */
#include <stdint.h>
#include <time.h>

#include "with_system.h"

#define CLOCK_IS_EXACT 0
#define COST_OF_RETURNING_ZERO 0

static inline uint64_t clock_read(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}
