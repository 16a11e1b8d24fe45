#pragma once
#include <stdio.h>
#include <unistd.h>

struct SerialPort {
  void begin(long) {}
  explicit operator bool() { return true; }
  int available() { return 1; }
  int read() {
    unsigned char byte;
    return ::read(STDIN_FILENO, &byte, 1) == 1 ? byte : -1;
  }
  void write(unsigned char byte) { ::write(STDOUT_FILENO, &byte, 1); }
  void println(const char *text) { puts(text); }
  void println(long value) { printf("%ld\n", value); }
  void println(double value, int digits) { printf("%.*f\n", digits, value); }
};
extern SerialPort Serial;

inline void yield() {}
void setup();
void loop();
