/* Built with the library's header included first, and with its names given as macros. */
#include "binding.h"

void graven_harness_setup(void *graven_scratch, void *const *graven_arguments)
{
#if defined(GRAVEN_HARNESS_SETUP_LAST)
    GRAVEN_HARNESS_SETUP(graven_scratch, graven_arguments[GRAVEN_HARNESS_SETUP_LAST]);
#elif defined(GRAVEN_HARNESS_SETUP)
    GRAVEN_HARNESS_SETUP(graven_scratch);
#endif
}

#if defined(GRAVEN_HARNESS_START)
struct GRAVEN_HARNESS_THREADS *GRAVEN_HARNESS_START(int32_t);
#elif defined(GRAVEN_HARNESS_THREADS)
static void graven_last_first(void *graven_context, void (*graven_task)(void *, int32_t),
                              void *graven_argument, int32_t graven_count)
{
    while (graven_count > 0) graven_task(graven_argument, --graven_count);
}
#endif

int32_t graven_harness_call(void *const *graven_arguments)
{
#if defined(GRAVEN_HARNESS_START)
    static struct GRAVEN_HARNESS_THREADS *graven_pool;
    if (!graven_pool) graven_pool = GRAVEN_HARNESS_START(GRAVEN_HARNESS_COUNT);
    return GRAVEN_HARNESS_ENTRY(graven_pool, GRAVEN_HARNESS_ARGUMENTS);
#elif defined(GRAVEN_HARNESS_THREADS)
    static const struct GRAVEN_HARNESS_THREADS graven_in_turn = {0, graven_last_first};
    return GRAVEN_HARNESS_ENTRY(&graven_in_turn, GRAVEN_HARNESS_ARGUMENTS);
#else
    return GRAVEN_HARNESS_ENTRY(GRAVEN_HARNESS_ARGUMENTS);
#endif
}

#ifdef GRAVEN_HARNESS_BEFORE
void GRAVEN_HARNESS_BEFORE(int32_t graven_index) { graven_harness_section(1, graven_index); }
void GRAVEN_HARNESS_AFTER(int32_t graven_index) { graven_harness_section(0, graven_index); }
const graven_harness_hook graven_harness_before = GRAVEN_HARNESS_BEFORE;
const graven_harness_hook graven_harness_after = GRAVEN_HARNESS_AFTER;
#else
const graven_harness_hook graven_harness_before = 0, graven_harness_after = 0;
#endif
