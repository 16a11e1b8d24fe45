/* Rounds to a binary float narrower than float32, ties to even.
   `overflow` and `nan` are the words, without a sign, for a value beyond the range and for a NaN.
   Where that NaN is the sign bit alone, zero has no sign, and the exponent's bias is one more. */
static inline uint32_t minifloat_encode(float value, int exponent_bits, int fraction_bits, uint32_t overflow,
                                        uint32_t nan) {
  const uint32_t unsigned_zero = nan >> (exponent_bits + fraction_bits);
  const uint32_t least_normal = 129u - unsigned_zero - (1u << (exponent_bits - 1)); /* in float32's field */
  uint32_t raw, sign, magnitude, exponent, drop = 23u - (uint32_t)fraction_bits;
  memcpy(&raw, &value, sizeof raw);
  sign = raw >> 31 << (exponent_bits + fraction_bits);
  magnitude = raw & 0x7fffffffu;
  if (magnitude > 0x7f800000u) return sign | nan;
  exponent = magnitude >> 23 ? magnitude >> 23 : 1u;
  if (exponent < least_normal) {
    drop += least_normal - exponent;
    if (drop > 24u) return unsigned_zero ? 0u : sign;
    magnitude -= (exponent - 1u) << 23;
  } else {
    magnitude -= (least_normal - 1u) << 23;
  }
  magnitude = (magnitude + ((uint32_t)1 << (drop - 1u)) - 1u + (magnitude >> drop & 1u)) >> drop;
  if (unsigned_zero && !magnitude) return 0u;
  return sign | (magnitude < overflow ? magnitude : overflow);
}
