/* The nearest power of two, with ties upwards. 0xff is NaN, for whatever has none from 2^-127 to 2^127. */
static uint8_t float8_e8m0fnu_encode(float value) {
  uint32_t raw;
  memcpy(&raw, &value, sizeof raw);
  if (raw < 0x00300000u || raw >= 0x7f400000u) return 0xffu;
  if (raw < 0x00600000u) return 0u; /* 2^-127 is subnormal: 0x00400000 */
  return (uint8_t)((raw + 0x00400000u) >> 23);
}
