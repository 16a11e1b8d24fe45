/* What the driver, which is built once per target, needs to know of the library that it runs. */
#ifndef GRAVEN_HARNESS_BINDING_H
#define GRAVEN_HARNESS_BINDING_H

#include <stdint.h>

typedef void (*graven_harness_hook)(int32_t);

void graven_harness_setup(void *, void *const *);
int32_t graven_harness_call(void *const *);

/* The library's two hooks, or null if it was built without them. */
extern const graven_harness_hook graven_harness_before, graven_harness_after;

/* The driver's side of those hooks: whether a section is being entered, and its index. */
void graven_harness_section(int, int32_t);

#endif
