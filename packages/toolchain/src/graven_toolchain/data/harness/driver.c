/* Runs a library as job.bin says and writes what happened to result.bin. protocol.py describes both files,
   and does all the checking. */
#define _POSIX_C_SOURCE 200809L
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "binding.h"
#ifdef BOARD_COUNTER
#include "on_board.h"
#elif defined(COUNTED_BY_TRACE)
#include "on_trace.h"
#elif defined(_WIN32)
#include "on_windows.h"
#else
#include "on_host.h"
#endif

#ifndef O_BINARY /* Without it, Windows would change the bytes that look like ends of lines. */
#define O_BINARY 0
#endif

#define NOINLINE __attribute__((noinline))
#define MAX_SECTIONS (1 << 20)
#define MAX_TRANSFER (1 << 30) /* Windows and macOS move less than 2 GB in one call. */
#define MIN_TIMED_RUNS 3
#define CALIBRATION_RUNS (CLOCK_IS_EXACT ? 1 : 1000)

enum mode { RUN, MEASURE, SNAPSHOT };
enum role { SCRATCH, INPUT, OUTPUT, CONSTANT };

static struct { int64_t mode, buffer_count, step_count, fill, budget, resumed_bytes; } job;
static struct layout { int64_t role, size, alignment, before, after, kept; } *layouts;
static void **arguments;
static int job_file, result_file;

static struct section { int64_t total, calls, least, first_calls; } *sections;
static int32_t section_count;
static int64_t running, hook_overhead;
static uint64_t resumed;

static void fail(const char *message)
{
    write(STDERR_FILENO, message, strlen(message));
    _exit(3);
}

static void *checked(void *block)
{
    if (!block)
        fail("the buffers do not fit in this machine's memory\n");
    return block;
}

static size_t next_piece(size_t size) { return size < MAX_TRANSFER ? size : MAX_TRANSFER; }

static void receive(void *data, size_t size)
{
    for (ssize_t done; size; data = (char *)data + done, size -= done)
        if ((done = read(job_file, data, next_piece(size))) <= 0)
            fail("cannot read job.bin\n");
}

static void report(const void *data, size_t size)
{
    for (ssize_t done; size; data = (const char *)data + done, size -= done)
        if ((done = write(result_file, data, next_piece(size))) <= 0)
            fail("cannot write result.bin\n");
}

static void report_word(int64_t word) { report(&word, sizeof word); }

/* Sections */

static void report_snapshot(int32_t index)
{
    report_word(index);
    for (int i = 0; i < job.buffer_count; ++i)
        if (layouts[i].role == SCRATCH)
            report(arguments[i], layouts[i].size);
}

static struct section *section_at(int32_t index)
{
    if (index < 0 || index >= MAX_SECTIONS)
        fail("a hook was called with an index that is negative or above a million\n");
    if (index >= section_count) {
        int32_t count = 2 * index + 1;
        sections = checked(realloc(sections, count * sizeof *sections));
        memset(sections + section_count, 0, (count - section_count) * sizeof *sections);
        section_count = count;
    }
    return &sections[index];
}

/* `running` is a clock that stands still inside the hooks, so that sections may nest. */
static NOINLINE void account(int entering, int32_t index, uint64_t now)
{
    struct section *section = section_at(index);
    running += clock_elapsed(resumed, now) - hook_overhead;
    section->total += entering ? -running : running;
    section->calls += !entering;
    if (job.mode == SNAPSHOT && !entering)
        report_snapshot(index);
}

void graven_harness_section(int entering, int32_t index)
{
    account(entering, index, clock_read());
    resumed = clock_read();
}

static void calibrate_hooks(void)
{
    const graven_harness_hook before = graven_harness_before, after = graven_harness_after;
    int64_t least = INT64_MAX;
    for (int run = 0; run < CALIBRATION_RUNS; ++run) {
        before(0);
        after(0);
        if (sections[0].total < least)
            least = sections[0].total;
        sections[0] = (struct section){0};
    }
    hook_overhead = least;
}

static void keep_least_sections(void)
{
    for (struct section *section = sections; section < sections + section_count; ++section) {
        if (section->calls && (!section->first_calls || section->total < section->least))
            section->least = section->total;
        if (!section->first_calls)
            section->first_calls = section->calls;
        section->total = section->calls = 0;
    }
}

/* Measuring */

struct outcome { int64_t status, cost, stack; };

static NOINLINE int32_t do_nothing(void *const *unused) { return 0; }

/* Called through a volatile pointer, so that the same instructions surround every function it times. */
static struct outcome time_call(int32_t (*function)(void *const *))
{
    stack_paint();
    uint64_t start = clock_read();
    int32_t status = function(arguments);
    uint64_t end = clock_read();
    size_t stack = stack_used();
    return (struct outcome){status, clock_elapsed(start, end), stack};
}
static struct outcome (*volatile timed)(int32_t (*)(void *const *)) = time_call;

static void finish_measuring(struct outcome first)
{
    int64_t least = first.cost, overhead = INT64_MAX;
    uint64_t start = clock_read();
    keep_least_sections();
    for (int64_t runs = 1; job.budget; ++runs) {
        if (runs >= MIN_TIMED_RUNS && clock_elapsed(start, clock_read()) >= job.budget)
            break;
        int64_t cost = timed(graven_harness_call).cost;
        least = cost < least ? cost : least;
        keep_least_sections();
    }
    for (int run = 0; run < CALIBRATION_RUNS; ++run) {
        int64_t cost = timed(do_nothing).cost;
        overhead = cost < overhead ? cost : overhead;
    }
    report_word(least - overhead + COST_OF_RETURNING_ZERO);
    report_word(first.stack);
    for (int32_t index = 0; index < section_count; ++index) {
        report_word(sections[index].least);
        report_word(sections[index].first_calls);
    }
}

/* Running */

static void allocate_buffers(void)
{
    layouts = checked(calloc(job.buffer_count + 1, sizeof *layouts));
    arguments = checked(calloc(job.buffer_count + 1, sizeof *arguments));
    receive(layouts, job.buffer_count * sizeof *layouts);
    for (int i = 0; i < job.buffer_count; ++i) {
        const struct layout *layout = &layouts[i];
        uint64_t size = layout->before + layout->size + layout->after;
        /* An empty buffer gets a byte, or the leak checker would see no pointer into its block. */
        size += layout->size == 0;
        char *block = checked(size <= SIZE_MAX ? allocate_aligned(layout->alignment, size) : NULL);
        arguments[i] = block + layout->before;
        receive(block, layout->before);
        if (layout->role == CONSTANT)
            receive(arguments[i], layout->size);
        else
            memset(arguments[i], job.fill, layout->size);
        receive(block + layout->before + layout->size, layout->after);
    }
}

static void prepare_step(void)
{
    for (int i = 0; i < job.buffer_count; ++i) {
        const struct layout *layout = &layouts[i];
        if (layout->role == INPUT)
            receive(arguments[i], layout->size);
        else
            memset((char *)arguments[i] + layout->kept, job.fill, layout->size - layout->kept);
    }
}

static void report_step(int64_t status, int is_last)
{
    report_word(-1); /* ends the snapshots */
    report_word(status);
    for (int i = 0; i < job.buffer_count; ++i) {
        const struct layout *layout = &layouts[i];
        const char *data = arguments[i];
        report(data - layout->before, layout->before);
        if (is_last || layout->role == INPUT || layout->role == OUTPUT)
            report(data, layout->size);
        report(data + layout->size, layout->after);
    }
}

/* A trace of the call ends where this function starts. */
NOINLINE void graven_harness_returned(void) { __asm__ volatile(""); }

int main(void)
{
    job_file = open("job.bin", O_RDONLY | O_BINARY);
    result_file = open("result.bin", O_WRONLY | O_CREAT | O_TRUNC | O_BINARY, 0600);
    receive(&job, sizeof job);
    allocate_buffers();
    for (int i = 0; i < job.buffer_count; ++i)
        if (layouts[i].role == SCRATCH) {
            if (job.resumed_bytes)
                receive(arguments[i], job.resumed_bytes);
            else
                graven_harness_setup(arguments[i], arguments);
            break;
        }
    if (job.mode == MEASURE && graven_harness_before)
        calibrate_hooks();

    struct outcome outcome = {0};
    for (int64_t step = 0; step < job.step_count; ++step) {
        prepare_step();
        if (job.mode == MEASURE)
            outcome = timed(graven_harness_call);
        else
            outcome.status = graven_harness_call(arguments);
        graven_harness_returned();
        report_step(outcome.status, step + 1 == job.step_count);
    }
    if (job.mode == MEASURE)
        finish_measuring(outcome);
    return 0;
}
