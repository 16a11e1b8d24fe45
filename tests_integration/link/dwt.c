/* A Cortex-M7's cycle counter, at its own addresses on this machine. Each run takes 1000 cycles.
   Link it with --wrap=net_run,--wrap=net_link_serve. */
#define _DEFAULT_SOURCE
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>

#define REGISTER(address) (*(volatile uint32_t *)(uintptr_t)(address))
#define CONTROL REGISTER(0xE0001000)
#define COUNT REGISTER(0xE0001004)
#define LOCK_ACCESS REGISTER(0xE0001FB0)
#define LOCK_STATUS REGISTER(0xE0001FB4)
#define DEMCR REGISTER(0xE000EDFC)

enum { TRCENA = 1 << 24, CYCCNTENA = 1, HAS_LOCK = 1, IS_LOCKED = 2 };

int32_t __real_net_run(void *workspace, const float *x, float *y);
void __real_net_link_serve(void *memory);

__attribute__((constructor)) static void power_on(void)
{
    void *const start = (void *)(uintptr_t)0xE0000000;
    if (mmap(start, 0x10000, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != start)
        abort();
    LOCK_STATUS = HAS_LOCK | IS_LOCKED;
}

int32_t __wrap_net_run(void *workspace, const float *x, float *y)
{
    if (DEMCR & TRCENA && LOCK_ACCESS == 0xC5ACCE55 && CONTROL & CYCCNTENA)
        COUNT += 1000;
    return __real_net_run(workspace, x, y);
}

/* The debugger that flashed the firmware detaches while that waits for its first request. */
void __wrap_net_link_serve(void *memory)
{
    static int requests;
    if (requests++ == 0)
        DEMCR = 0;
    __real_net_link_serve(memory);
}
