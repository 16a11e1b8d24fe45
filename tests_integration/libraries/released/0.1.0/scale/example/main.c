/* Runs scale once on zeros, and prints the start of each output. Copy this file before you edit it. */

#include <stdio.h>
#include <stdalign.h>

#include "scale.h"

alignas(SCALE_WORKSPACE_ALIGN) static unsigned char workspace[SCALE_WORKSPACE_BYTES];
static int32_t input0[SCALE_X_COUNT];
static int32_t output0[SCALE_Y_COUNT];
alignas(SCALE_BLOB_ALIGN) static unsigned char blob[SCALE_BLOB_BYTES];

static int demonstrate(void) {
  FILE *file = fopen("scale_blob.bin", "rb");
  const size_t size = file ? fread(blob, 1, sizeof blob, file) : 0;
  if (file) fclose(file);
  if (scale_check_blob(blob, size) != 0) {
    puts("run this in the folder that holds scale_blob.bin");
    return 1;
  }
  for (long i = 0; i < SCALE_X_COUNT; ++i) input0[i] = 0;
  scale_reset(workspace);
  if (scale_run(workspace, input0, output0, blob) != SCALE_STATUS_OK) {
    puts("scale_run failed");
    return 1;
  }
  puts("y:");
  for (int i = 0; i < 3; ++i) printf("%ld\n", (long)output0[i]);
  return 0;
}

int main(void) {
  return demonstrate();
}
