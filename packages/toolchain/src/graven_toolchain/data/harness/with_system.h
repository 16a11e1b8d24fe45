/* What the driver does the same way wherever there is an operating system. */
#include <stdint.h>
#include <stdlib.h>

static inline int64_t clock_elapsed(uint64_t start, uint64_t end) { return end - start; }

static inline void *allocate_aligned(size_t alignment, size_t size)
{
#ifdef _WIN32
    return _aligned_malloc(size, alignment);
#else
    void *block;
    return posix_memalign(&block, alignment, size) ? NULL : block;
#endif
}

static inline void stack_paint(void) {}
static inline size_t stack_used(void) { return 0; }
