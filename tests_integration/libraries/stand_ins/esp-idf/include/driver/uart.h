#pragma once
#include <stdint.h>
#include <unistd.h>

#define UART_NUM_0 0
#define ESP_ERROR_CHECK(call) ((call) ? _exit(1) : (void)0)

/* The receive buffer must be larger than the chip's FIFO. */
static inline int uart_driver_install(int port, int receive, int transmit, int events, void *queue, int flags) {
  return port || receive <= 128 || transmit || events || queue || flags;
}

static inline int uart_read_bytes(int port, void *data, uint32_t size, uint32_t ticks) {
  return port || !ticks ? -1 : (int)read(STDIN_FILENO, data, size);
}

static inline int uart_write_bytes(int port, const void *data, size_t size) {
  return port ? -1 : (int)write(STDOUT_FILENO, data, size);
}
