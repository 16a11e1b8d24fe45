#pragma once

static inline void k_yield(void) {}
