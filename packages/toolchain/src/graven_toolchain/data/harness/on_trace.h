/* The driver's view of an emulator that is traced: costs are instructions, and exact. counting.py says how. */
#include <fcntl.h>
#include <stdint.h>
#include <unistd.h>

#include "with_system.h"

#define CLOCK_IS_EXACT 1
#define COST_OF_RETURNING_ZERO 2

static int clock_file;

__attribute__((constructor)) static void clock_open(void) { clock_file = open("clock.bin", O_RDONLY); }

/* In the traced run the file is empty, so each call takes the same instructions. */
__attribute__((noinline)) uint64_t graven_harness_clock(void)
{
    uint64_t reading = 0;
    return read(clock_file, &reading, sizeof reading) > 0 ? reading : 0;
}

static inline uint64_t clock_read(void) { return graven_harness_clock(); }
