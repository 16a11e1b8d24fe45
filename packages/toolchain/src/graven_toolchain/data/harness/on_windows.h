/* The driver's view of Windows: costs are nanoseconds, and noisy. The clock usually ticks every 100. */
#define WIN32_LEAN_AND_MEAN
#define NOUSER /* whose INPUT would clash with the driver's */
#include <stdint.h>
#include <windows.h>

#include "with_system.h"

#define CLOCK_IS_EXACT 0
#define COST_OF_RETURNING_ZERO 0

/* A crash must end the program, and not wait for someone to close a dialog. */
__attribute__((constructor)) static void end_quietly(void) { SetErrorMode(SEM_NOGPFAULTERRORBOX); }

static inline uint64_t clock_read(void)
{
    LARGE_INTEGER now, frequency;
    QueryPerformanceCounter(&now);
    QueryPerformanceFrequency(&frequency);
    uint64_t ticks = now.QuadPart, per_second = frequency.QuadPart;
    return ticks / per_second * 1000000000 + ticks % per_second * 1000000000 / per_second;
}
