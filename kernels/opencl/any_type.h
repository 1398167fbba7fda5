/* One macro serves every type, so it also asks whether an integer is NaN, or a boolean is negative. */
#pragma clang diagnostic ignored "-Wtautological-compare"
