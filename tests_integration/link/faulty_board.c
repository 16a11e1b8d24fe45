/* A board on this machine for the library `net`, whose faults the environment chooses.
   Link it with --wrap=net_run. */
#define _DEFAULT_SOURCE
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "net_link.h"

static jmp_buf reset;
static uint32_t counter = 0xFFFFFF00u;
static long runs, buffer_bytes, cycles_per_ns, runs_until_reboot;

static long setting(const char *name) { return getenv(name) ? atol(getenv(name)) : 0; }

uint8_t net_link_read(void)
{
    static uint8_t byte;
    const int starts_frame = byte == 0x7E;
    int waiting;
    if (buffer_bytes) {
        usleep(200);
        if (ioctl(STDIN_FILENO, FIONREAD, &waiting) != 0 || waiting > buffer_bytes)
            exit(3);
        if (read(STDIN_FILENO, &byte, 1) != 1)
            exit(0);
        return byte;
    }
    if (fread(&byte, 1, 1, stdin) != 1)
        exit(0);
    if (starts_frame && byte == 'X' && --runs_until_reboot == 0)
        _exit(0);
    return byte;
}

/* Like many consoles, it turns a line feed into two bytes. */
void net_link_write(uint8_t byte)
{
    if (byte == '\n')
        putchar('\r');
    putchar(byte);
    if (byte == 0x7E || byte == 0x06)
        fflush(stdout);
}

uint32_t net_link_cycles(void)
{
    struct timespec now;
    if (!cycles_per_ns)
        return setting("COUNT_DOWN") ? -counter : counter;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint32_t)((uint64_t)cycles_per_ns * (now.tv_sec * 1000000000ull + now.tv_nsec));
}

int32_t __real_net_run(void *workspace, const float *x, float *y);

int32_t __wrap_net_run(void *workspace, const float *x, float *y)
{
    const int32_t status = __real_net_run(workspace, x, y);
    counter += 1000;
    if (setting("RUN_MS"))
        usleep(1000 * setting("RUN_MS"));
    if (++runs == setting("RESET_IN_RUN") || setting("ALWAYS_RESET"))
        longjmp(reset, 1);
    if (runs == setting("CRASH_IN_RUN")) {
        puts("HardFault at 0x1234");
        fflush(stdout);
        pause();
    }
    y[0] += setting("MISCOMPUTE");
    return status;
}

/* The first boot is a child, which ends when it is asked for that run. The second finds the same RAM, as
   after a warm reset, but a bootloader's stack has been over the inputs. */
static void *memory_across_a_reboot(long run)
{
    enum { KEPT = NET_WORKSPACE_BYTES + 200 };
    char *memory = mmap(NULL, NET_LINK_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (fork() == 0) {
        runs_until_reboot = run;
    } else {
        wait(NULL);
        memset(memory + KEPT, 0x42, NET_LINK_BYTES - KEPT);
    }
    return memory;
}

int main(void)
{
    /* Of the exact size, for AddressSanitizer. It is never cleared, and so outlives a reset. */
    static void *memory;
    if (posix_memalign(&memory, 64, NET_LINK_BYTES + setting("MISALIGN")) != 0)
        return 1;
    memset(memory, 0xA5, NET_LINK_BYTES);
    void *const used = setting("REBOOT_BEFORE_RUN") ? memory_across_a_reboot(setting("REBOOT_BEFORE_RUN")) : memory;
    buffer_bytes = setting("BUFFER_BYTES");
    cycles_per_ns = setting("CYCLES_PER_NS");
    setjmp(reset);
    puts("Booting ~ {host}");
    for (;;) {
        net_link_serve((char *)used + setting("MISALIGN"));
        if (setting("CLEAR_MEMORY"))
            memset(used, 0, NET_LINK_BYTES);
    }
}
