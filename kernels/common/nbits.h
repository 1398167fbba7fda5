/* Weights of BITS bits: (code - zero point) * scale, with one zero point and one scale for each SPAN steps of the depth.
 *
 * A lane of 32 bits holds the codes of FIELDS steps of one output, from its low bits up. The codes are packed as
 * [panel][word][output], and the scales and zero points as [panel][block][output].
 */
#define FIELDS (32 / BITS)
#define LARGEST_CODE ((1u << BITS) - 1)
#define BLOCKS CEIL_DIV(K, SPAN)
#define BLOCK_WORDS (SPAN / FIELDS)
#if HAS_ZEROS
#define ZERO_POINTS(at) READ_ZEROS(at, LANES)
#else
#define ZERO_POINTS(at) splat(1 << (BITS - 1))
#endif
