#pragma once
#include <stdio.h>

struct SerialPort {
  void begin(long) {}
  explicit operator bool() { return true; }
  void println(const char *text) { puts(text); }
  void println(long value) { printf("%ld\n", value); }
  void println(double value, int digits) { printf("%.*f\n", digits, value); }
};
extern SerialPort Serial;

void setup();
void loop();
