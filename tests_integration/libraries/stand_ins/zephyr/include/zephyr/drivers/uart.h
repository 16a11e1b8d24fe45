#pragma once
#include <unistd.h>

struct device {
  int input, output;
};
static const struct device zephyr_console = {STDIN_FILENO, STDOUT_FILENO};
#define DT_CHOSEN(name) name
#define DEVICE_DT_GET(node) (&(node))

static inline int uart_poll_in(const struct device *uart, unsigned char *byte) {
  return read(uart->input, byte, 1) == 1 ? 0 : -1;
}

static inline void uart_poll_out(const struct device *uart, unsigned char byte) {
  if (write(uart->output, &byte, 1) != 1) _exit(1);
}
