#include "Arduino.h"

SerialPort Serial;

int main() {
  setup();
  loop();
#ifdef LOOPS_FOREVER
  for (;;) loop();
#endif
}
