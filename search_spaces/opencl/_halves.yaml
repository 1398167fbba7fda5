# Arithmetic in halves, as half_vector.h has it.
compiled:
  math: [single, half]
roles: {lossy: [math]}
constraints:
  - math == "single" or half_math and suits_halves and lanes > 1
